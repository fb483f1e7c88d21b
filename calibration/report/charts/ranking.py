"""The ROC curve and the gains curve."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from calibration.display import figure
from calibration.report.charts.style import GUIDE, in_percent, plain, png, series
from calibration.report.finding import Finding


def roc_and_gains(
    findings: Mapping[str, Finding],
    roc: Mapping[str, np.ndarray],
    gains: Mapping[str, pd.DataFrame],
) -> bytes:
    picture = Figure(figsize=(9.6, 4.4), layout="constrained")
    left, right = picture.subplots(1, 2)
    for place, (name, finding) in enumerate(findings.items()):
        style = series(place, len(findings)) | {"marker": None}
        left.plot(
            *roc[name], **style, label=f"{plain(name)} (AUC {figure(finding.metrics['auc'])})"
        )
        shares = ([0, *gains[name][key]] for key in ("share_of_rows", "share_of_positives"))
        right.plot(*shares, **style, label=plain(name))
    left.set(title="ROC", xlabel="Negatives above the cutoff", ylabel="Positives above the cutoff")
    right.set(title="Gains", xlabel="Rows, likeliest first", ylabel="Positives found")
    for axes in (left, right):
        axes.plot([0, 1], [0, 1], **GUIDE, label="chance")
        in_percent(axes, "xy", (0, 1.005))
        axes.legend(loc="lower right", fontsize=9, edgecolor="none")
    return png(picture)
