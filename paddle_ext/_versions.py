"""Which releases of Paddle this package works with."""

HOW_TO_INSTALL = (
    "For the CPU, run `pip install paddlepaddle --upgrade`. GPU builds of 3.x come from Paddle's"
    " own package index, which its installation guide gives: a plain"
    " `pip install paddlepaddle-gpu` stops at 2.6."
)


def require_supported_paddle() -> None:
    """Imports Paddle. Newer releases pass, and so do source builds, which report 0.0.0."""
    import paddle

    version = str(getattr(paddle, "__version__", ""))
    if version.startswith(("1.", "2.")):
        raise ImportError(
            f"Found PaddlePaddle {version}, but paddle_ext supports 3.0 to 3.3. {HOW_TO_INSTALL}"
        )
