"""Why was each loan declined? Reasons on the home equity table, on pandas.

python examples/declined_loans.py hmeq.csv.gz
"""

import sys

import pandas as pd

import calibration

DECLINE_ABOVE = 0.5
GROUPS = {
    "debt to income": ["DEBTINC"],
    "past arrears": ["DELINQ", "DEROG"],
    "credit history": ["CLAGE", "CLNO", "NINQ"],
    "the property": ["VALUE", "MORTDUE"],
    "employment": ["JOB", "YOJ"],
}


def declined(loans: pd.DataFrame) -> pd.DataFrame:
    """The held-out applications that the model would decline, each with its top two reasons."""
    training, applications = calibration.split(loans, 0.3)
    model = calibration.train(training, label="BAD", monotone={"DELINQ": 1, "DEROG": 1})
    scored = calibration.score(
        applications,
        model,
        reasons=2,
        reasons_above=DECLINE_ABOVE,
        reasons_min_effect=0.05,
        reason_groups=GROUPS,
    )
    return scored[scored["probability"] > DECLINE_ABOVE]


if __name__ == "__main__":
    rows = declined(pd.read_csv(sys.argv[1]))
    print(rows.filter(regex="DEBTINC|DELINQ|probability|reason_").head().round(2).to_string())
    print(rows["reason_1"].value_counts().to_string())
