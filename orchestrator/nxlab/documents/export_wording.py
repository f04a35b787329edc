"""What quantising cost, in words."""

from collections.abc import Iterator

from nxlab.documents.export import ExportReport, LayerLoss

_SHOWN = 3
_CLIPPED = 0.01


def loss_facts(report: ExportReport) -> Iterator[tuple[str, str]]:
    if source := report["calibrated_on"]:
        yield "calibration", source
    if losses := report["lost_in"]:
        yield "error from", "; ".join(map(_loss, losses[:_SHOWN]))


def _loss(loss: LayerLoss) -> str:
    clipped = f", {loss['clipped'] * 100:.0f} % clipped" if loss["clipped"] >= _CLIPPED else ""
    return f"{loss['layer']} {loss['share'] * 100:.0f} %{clipped}"
