"""Short training runs, by each suite's own trainer. It knows nothing of paddle_ext.

It prints every loss in full, and a digest of the final weights.

Usage: trainings.py SUITE DIRECTORY [corrupt]
"""

import hashlib
import sys
from pathlib import Path

import numpy as np
import paddle
from pipelines import seg_dataset, write_coco

from support.data import seed_everything

WORKERS = 2


def print_losses(layer, pick=lambda output: output):
    def show(_layer, _inputs, output):
        if layer.training:
            print("loss", float(pick(output)), flush=True)

    layer.register_forward_post_hook(show)


def seg(directory):
    from paddleseg.core import train
    from paddleseg.models import FastSCNN
    from paddleseg.models.losses import DiceLoss

    corrupt = "corrupt" in sys.argv[3:]
    dataset = seg_dataset(directory, repeats=8 if corrupt else 1)
    if corrupt:
        (directory / "5.png").write_bytes((directory / "5.png").read_bytes()[:100])
    model = FastSCNN(3, enable_auxiliary_loss=False)
    loss = DiceLoss()  # its CrossEntropyLoss fails on Paddle 3
    print_losses(loss)
    train(
        model,
        dataset,
        val_dataset=None,  # its metrics fail on Paddle 3
        optimizer=paddle.optimizer.Momentum(0.01, parameters=model.parameters()),
        save_dir=str(directory / "output"),
        iters=26 if corrupt else 8,
        batch_size=4,
        log_iters=100,  # its own log line fails on Paddle 3's scalars
        num_workers=WORKERS,
        losses={"types": [loss], "coef": [1]},
    )
    return model


def detection(directory):
    from ppdet.core.workspace import load_config, merge_config
    from ppdet.engine import Trainer

    write_coco(directory)
    config = load_config(str(Path(__file__).with_name("detection.yml")))
    merge_config({"worker_num": WORKERS, "save_dir": str(directory / "output")})
    config["TrainDataset"]["dataset_dir"] = str(directory)
    trainer = Trainer(config, mode="train")
    print_losses(trainer.model, lambda output: output["loss"])
    trainer.train()
    return trainer.model


def formers(directory):
    from paddleformers.data import default_data_collator
    from paddleformers.trainer import Trainer, TrainingArguments

    class Masked(paddle.io.Dataset):
        def __len__(self):
            return 24

        def __getitem__(self, index):
            tokens = np.arange(index, index + 8) * (np.random.rand(8) > 0.3)
            return {"input_ids": tokens.tolist(), "labels": index % 2}

    class Classifier(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.embedding, self.head = paddle.nn.Embedding(32, 8), paddle.nn.Linear(8, 2)

        def forward(self, input_ids, labels):
            logits = self.head(self.embedding(input_ids).mean(1))
            return paddle.nn.functional.cross_entropy(logits, labels), logits

    arguments = TrainingArguments(
        str(directory / "output"),
        per_device_train_batch_size=4,
        num_train_epochs=2,
        learning_rate=0.05,
        dataloader_num_workers=WORKERS,
        device="cpu",
        amp_master_grad=False,
        report_to=[],
        disable_tqdm=True,
    )
    model = Classifier()
    print_losses(model, lambda output: output[0])
    Trainer(
        model,
        args=arguments,
        train_dataset=Masked(),
        # Its default makes Tensors, which stock's workers do not survive.
        data_collator=lambda rows: default_data_collator(rows, return_tensors="np"),
    ).train()
    return model


if __name__ == "__main__":
    seed_everything(0)
    trained = {"seg": seg, "detection": detection, "formers": formers}[sys.argv[1]](
        Path(sys.argv[2])
    )
    weights = b"".join(each.numpy().tobytes() for each in trained.parameters())
    print("weights", hashlib.sha256(weights).hexdigest())
