# A call list, with a grade for everyone and reasons for those at risk:
#   leafcal score --config conf/nightly-reasons.yaml --run-date 2025-03-01

input: feed/{run_date}
model: models/churn.model
output: call_list

grades: deciles  # 1 is the likeliest tenth
reasons: 3
reasons_min_effect: 0.05  # in log odds: a smaller effect is no reason to give anyone
reason_values: true
reasons_above: 0.25  # the other rows get nulls, and cost no time
reason_groups:  # each is reported as one reason
  price: [monthly_fee, price_rise, discount]
  service: [support_calls, dropped_calls, satisfaction]
