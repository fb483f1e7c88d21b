"""Say in words which of several columns is best, and whether by ranking or by calibration."""

from collections.abc import Iterator

from calibration.display import figure
from calibration.measures.reliability.comparing import Comparison
from calibration.report.findings import Findings


def contest(findings: Findings) -> list[str]:
    """Give a headline on the best judged column, and a line for each pair. One column gets none."""
    if not findings.comparisons:
        return []
    pairs = [pair for pair in findings.comparisons if findings.is_fair(pair)]
    if not pairs:
        return ["No winner: a model cannot be compared on its own training rows."]
    winners = [pair for pair in pairs if pair["better"] == pair["second"]]
    best = min(winners or pairs, key=lambda pair: pair["log_loss_difference"] or 0)
    first, rival = f"“{best['first']}”", f"“{best['second']}”"
    tied = [f"“{pair['second']}”" for pair in pairs if not pair["better"]]
    if winners:
        lowest = ", and has the lowest log loss" if len(pairs) > 1 else ""
        lines = [f"{rival} is better than {first}{lowest}.{_source_of_lead(best)}"]
    elif tied:
        others = " and ".join(tied) if len(tied) <= 3 else f"{len(tied)} others"
        lines = [f"No winner: chance explains the difference between {first} and {others}."]
    else:
        others = rival if len(pairs) == 1 else "each of the others"
        lines = [f"{first} is better than {others}.{_source_of_lead(best)}"]

    if len(pairs) > 4:
        pairs = [best]
    for pair in pairs:
        differences = ", and ".join(_differences(pair))
        lines.append(f"On the same rows, “{pair['second']}” has {differences}.")
    recalibrated = best["recalibrated_log_loss_difference"]
    if best["better"] and recalibrated is not None:
        lines.append(
            f"With both recalibrated on these rows, the log loss of {rival} would be "
            f"{_lower_or_higher(recalibrated)} than that of {first}."
        )
    return lines


def _source_of_lead(pair: Comparison) -> str:
    """Say whether a lead is in ranking or in calibration, which recalibrating both would remove."""
    lead, recalibrated = pair["log_loss_difference"], pair["recalibrated_log_loss_difference"]
    if not lead or recalibrated is None:
        return ""
    if recalibrated / lead > 2 / 3:
        return " The lead comes from ranking."
    if recalibrated / lead < 1 / 3:
        low, high = pair["auc_low"], pair["auc_high"]
        if low is not None and high is not None and (low > 0 if lead < 0 else high < 0):
            return " The lead comes mostly from calibration."  # the winner also ranks better
        return " The lead comes from calibration, and not from ranking."
    return " The lead comes from both ranking and calibration."


def _differences(pair: Comparison) -> Iterator[str]:
    """Word a pair's differences in log loss and in AUC, each with its margin."""
    for name, difference, low, high in (
        ("a log loss", pair["log_loss_difference"], pair["log_loss_low"], pair["log_loss_high"]),
        ("an AUC", pair["auc_difference"], pair["auc_low"], pair["auc_high"]),
    ):
        if difference is None or low is None or high is None:
            continue
        by_chance = ", which may be chance" if low <= 0 <= high else ""
        yield f"{name} {_lower_or_higher(difference)} (± {figure((high - low) / 2)}{by_chance})"


def _lower_or_higher(difference: float) -> str:
    return f"{figure(abs(difference))} {'lower' if difference < 0 else 'higher'}"
