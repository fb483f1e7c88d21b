"""What a model knows of time, as `inspect` shows it. description.py has the rest."""

from collections.abc import Iterator
from dataclasses import asdict

from calibration.errors import counted
from calibration.parts.record import Later, Timeline
from calibration.timing import time_text


def time_entries(timeline: Timeline | None) -> dict[str, object]:
    """Give the entries of `describe` that are about time. All are None for a model with none."""
    if timeline is None:
        return dict.fromkeys(
            ("time", "horizon", "trained_until", "fitted_until", "later", "refresh")
        )
    return {
        "time": timeline.column,
        "horizon": str(timeline.horizon) if timeline.horizon else None,
        "trained_until": time_text(timeline.trained_until),
        "fitted_until": time_text(timeline.fitted_until),
        "later": asdict(timeline.later) if timeline.later else None,
        "refresh": asdict(timeline.refresh) if timeline.refresh else None,
    }


def time_lines(timeline: Timeline) -> Iterator[str]:
    """Give a model's time, and say how it was refreshed. Its notes say why one was not."""
    yield (
        f"Time: {timeline.column}, trained until {time_text(timeline.trained_until)}. "
        f"Horizon: {timeline.horizon or 'none'}."
    )
    refresh = timeline.refresh
    if refresh and refresh.half_life_days is not None:
        yield (
            f"Refreshed on the rows up to {time_text(timeline.fitted_until)}, which count half "
            f"for every {round(refresh.half_life_days, 1):g} days of age."
        )
    if refresh and refresh.log_loss != refresh.parent_log_loss:
        yield (
            f"Held-out log loss on the rows that were new: {refresh.log_loss:.4f}. "
            f"The parent's: {refresh.parent_log_loss:.4f}."
        )


def later_sentence(later: Later, timeline: Timeline, has_several: bool) -> str:
    """Say how a fit on the earlier periods did on the rest."""
    found = [f"a log loss of {later.log_loss:.4g}"]
    if later.auc is not None:
        found.append(f"an AUC of {later.auc:.3f}")
    text = (
        f"Later: fitted on the earlier periods alone, the model had {' and '.join(found)} on the "
        f"{counted(later.rows)} that followed."
    )
    if later.observed_over_expected is not None:
        events = "rows outside the largest class" if has_several else "positives"
        text += (
            f" They held {later.observed_over_expected:.2f} times the {events} that it expected."
        )
    if timeline.is_refitted:
        text += " That was before any refresh."
    return text
