"""Follow training in TensorBoard: `tensorboard --logdir RUN`."""

from collections.abc import Mapping
from importlib.util import find_spec

import vsrx


class TensorBoard(vsrx.Curriculum):
    """Log every row of the history, plugins' own values included, into the fit's folder."""

    def __post_init__(self) -> None:
        if find_spec("tensorboard") is None:
            raise ValueError("it needs TensorBoard: install vsrx with its `tensorboard` extra")

    def on_start(self, fit: vsrx.Fit) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(fit.folder / "tensorboard", flush_secs=10)

    def on_record(self, row: Mapping[str, float]) -> None:
        for name, value in row.items():
            if name != "step":
                self._writer.add_scalar(name, value, row["step"])

    def on_end(self) -> None:
        if writer := vars(self).pop("_writer", None):
            writer.close()


def register(add: vsrx.Add) -> None:
    add("tensorboard", TensorBoard)
