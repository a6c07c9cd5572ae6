"""Prints a digest of each batch of a suite's pipeline. It knows nothing of paddle_ext.

Usage: pipelines.py SUITE WORKERS DIRECTORY
"""

import hashlib
import importlib.util
import json
import logging
import sys
from pathlib import Path

import cv2
import numpy as np
import paddle

from support.data import plain, seed_everything

COUNT = 12


def write_images(directory, height=None):
    rng = np.random.default_rng(0)
    images = [
        rng.integers(0, 256, (height or 60 + 7 * n, 140 - 5 * n, 3), np.uint8) for n in range(COUNT)
    ]
    for number, image in enumerate(images):
        cv2.imwrite(str(directory / f"{number}.png"), image)
    return images


def seg_dataset(directory, repeats=1):
    import paddleseg.transforms as steps
    from paddleseg.datasets import Dataset

    for number, image in enumerate(write_images(directory)):
        cv2.imwrite(str(directory / f"mask{number}.png"), image[..., 0] % 3)
    (directory / "list").write_text(
        "".join(f"{n}.png mask{n}.png\n" for n in range(COUNT)) * repeats
    )
    transforms = [
        steps.ResizeStepScaling(0.5, 2, 0.25),
        steps.RandomPaddingCrop((64, 64)),
        steps.RandomHorizontalFlip(),
        steps.RandomDistort(),
        steps.Normalize(),
    ]
    return Dataset("train", str(directory), transforms, 3, train_path=str(directory / "list"))


def seg(directory, workers):
    from paddleseg.utils import worker_init_fn

    dataset = seg_dataset(directory)
    sampler = paddle.io.DistributedBatchSampler(dataset, 4, shuffle=True, drop_last=True)
    return paddle.io.DataLoader(
        dataset, batch_sampler=sampler, num_workers=workers, worker_init_fn=worker_init_fn
    )


def write_coco(directory):
    images = [
        {"id": n, "file_name": f"{n}.png", "height": image.shape[0], "width": image.shape[1]}
        for n, image in enumerate(write_images(directory))
    ]
    boxes = [
        {
            "id": 9 * n + k,
            "image_id": n,
            "category_id": 1,
            "bbox": [k, 5, 30, 20 + k],
            "area": 600,
            "iscrowd": 0,
        }
        for n in range(COUNT)
        for k in range(1 + n % 4)
    ]
    coco = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "thing"}]}
    (directory / "coco.json").write_text(json.dumps(coco))


def detection(directory, workers):
    from ppdet.data.reader import TrainReader
    from ppdet.data.source import COCODataSet

    write_coco(directory)
    fields = ["image", "gt_bbox", "gt_class", "is_crowd"]
    dataset = COCODataSet(str(directory), "", "coco.json", data_fields=fields)
    resize = {"target_size": [[64, 99], [96, 128]], "keep_ratio": True}
    steps = [
        {"Decode": {}},
        {"RandomResize": resize},
        {"RandomFlip": {}},
        {"NormalizeImage": {}},
        {"Permute": {}},
    ]
    reader = TrainReader(
        steps, [{"PadBatch": {"pad_to_stride": 32}}], 3, collate_batch=False, num_classes=1
    )
    return reader(dataset, workers)


def ocr(directory, workers):
    sys.path.insert(0, importlib.util.find_spec("paddleocr").submodule_search_locations[0])
    from ppocr.data import build_dataloader

    write_images(directory, height=40)
    (directory / "list").write_text("".join(f"{n}.png\tword{n}\n" for n in range(COUNT)))
    steps = [
        {"DecodeImage": {"img_mode": "BGR", "channel_first": False}},
        {"RecAug": None},
        {"CTCLabelEncode": {"max_text_length": 10}},
        {"KeepKeys": {"keep_keys": ["image", "label", "length", "valid_ratio"]}},
    ]
    dataset = {"name": "MultiScaleDataSet", "data_dir": str(directory), "transforms": steps}
    sampler = {
        "name": "MultiScaleSampler",
        "scales": [[96, 32], [96, 48]],
        "first_bs": 4,
        "fix_bs": False,
    }
    train = {
        "dataset": dataset | {"label_file_list": [str(directory / "list")]},
        "sampler": sampler | {"divided_factor": [8, 16], "is_training": True},
        "loader": {
            "batch_size_per_card": 4,
            "drop_last": True,
            "shuffle": True,
            "num_workers": workers,
        },
    }
    return build_dataloader(
        {"Global": {}, "Train": train}, "Train", paddle.CPUPlace(), logging.getLogger(), 0
    )


def formers(directory, workers, default_collator=False):
    from paddleformers.data import default_data_collator
    from paddleformers.trainer import Trainer, TrainingArguments

    class Tokens(paddle.io.Dataset):
        def __len__(self):
            return COUNT

        def __getitem__(self, index):
            return {"input_ids": list(range(index, index + 8)), "labels": index % 2}

    def to_numpy(rows):
        return default_data_collator(rows, return_tensors="np")

    arguments = TrainingArguments(
        str(directory),
        per_device_train_batch_size=4,
        dataloader_num_workers=workers,
        device="cpu",
        amp_master_grad=False,
        report_to=[],
    )
    collator = None if default_collator else to_numpy
    trainer = Trainer(
        paddle.nn.Linear(1, 1), args=arguments, train_dataset=Tokens(), data_collator=collator
    )
    return trainer.get_train_dataloader()


SUITES = {
    "seg": seg,
    "detection": detection,
    "ocr": ocr,
    "formers": formers,
    "formers-default": lambda *arguments: formers(*arguments, default_collator=True),
}

if __name__ == "__main__":
    seed_everything(0)
    loader = SUITES[sys.argv[1]](Path(sys.argv[3]), int(sys.argv[2]))
    for epoch in range(2):
        for batch in loader:
            print("digest", epoch, hashlib.sha256(repr(plain(batch)).encode()).hexdigest())
    print("loader", type(getattr(loader, "dataloader", loader)).__module__)
