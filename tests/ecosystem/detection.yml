# A small YOLOv3 for trainings.py, which sets the directories.
use_gpu: false
use_xpu: false
use_mlu: false
use_npu: false
log_iter: 1
snapshot_epoch: 2
epoch: 2
metric: COCO
num_classes: 1

architecture: YOLOv3
YOLOv3: {backbone: MobileNet, neck: YOLOv3FPN, yolo_head: YOLOv3Head, post_process: BBoxPostProcess}
MobileNet: {scale: 0.25, feature_maps: [13]}
YOLOv3Head: {anchors: &anchors [[16, 16], [32, 24], [48, 48]], anchor_masks: &masks [[0, 1, 2]], loss: YOLOv3Loss}
YOLOv3Loss: {downsample: [32]}
BBoxPostProcess: {decode: {name: YOLOBox}, nms: {name: MultiClassNMS}}

LearningRate:
  base_lr: 0.0001
  schedulers: [!PiecewiseDecay {gamma: 0.1, milestones: [1], use_warmup: false}]
OptimizerBuilder: {optimizer: {type: Momentum, momentum: 0.9}}

TrainDataset:
  name: COCODataSet
  image_dir: ""
  anno_path: coco.json
  data_fields: [image, gt_bbox, gt_class, is_crowd]
TrainReader:
  sample_transforms: [{Decode: {}}, {RandomDistort: {}}, {RandomExpand: {}}, {RandomFlip: {}}]
  batch_transforms:
    - BatchRandomResize: {target_size: [64, 96], random_size: true, keep_ratio: false}
    - NormalizeBox: {}
    - PadBox: {num_max_boxes: 8}
    - BboxXYXY2XYWH: {}
    - NormalizeImage: {is_scale: true}
    - Permute: {}
    - Gt2YoloTarget: {anchors: *anchors, anchor_masks: *masks, downsample_ratios: [32]}
  batch_size: 3
  shuffle: true
TestReader:
  sample_transforms: [{Decode: {}}]
