"""The loading engine behind paddle_ext. Internal; its batches are numpy, and it knows no Paddle.

    Plan -> Schedule -> Pool -> [ Producer: fetch, collate, flatten ] -> Pool -> Schedule -> Epoch
    sampler  assign    orders    in a worker process or thread        outcomes   reorder    caller

`engine.Engine` is the way in. docs/architecture.md describes the whole.
"""
