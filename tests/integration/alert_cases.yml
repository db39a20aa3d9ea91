# For `promtool test rules`. Each case has a task that should alert beside ones that should not.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a learner that is gone, never came, is stuck or has no trainer
    interval: 1m
    input_series:
      - { series: 'labelsieve_healthy{task="gone", service="learner"}', values: 1x5 stale }
      - { series: 'labelsieve_healthy{task="never", service="desk"}', values: 1x20 }
      - { series: 'labelsieve_healthy{task="stuck", service="learner", instance="a"}', values: 1x20 }
      - { series: 'labelsieve_healthy{task="stuck", service="learner", instance="b"}', values: 1x5 0x15 }
      - { series: 'labelsieve_healthy{task="untrained", service="learner"}', values: 1x20 }
      - { series: 'labelsieve_report_timestamp_seconds{task="untrained"}', values: 60x20 }
      - { series: 'labelsieve_healthy{task="restarted", service="learner", instance="a"}', values: 1x12 stale }
      - { series: 'labelsieve_healthy{task="restarted", service="learner", instance="b"}', values: _x14 0 1x5 }
      - { series: 'labelsieve_healthy{task="scaled-down", service="learner", instance="a"}', values: 1x5 stale }
      - { series: 'labelsieve_healthy{task="scaled-down", service="learner", instance="b"}', values: 1x20 }
      - { series: 'labelsieve_report_timestamp_seconds{task="scaled-down"}', values: 0+60x20 }
    promql_expr_test:
      - expr: count by (alertname, task) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="LearnerStalled", task="gone"}', value: 1 }
          - { labels: '{alertname="LearnerStalled", task="never"}', value: 1 }
          - { labels: '{alertname="LearnerStalled", task="stuck"}', value: 1 }
          - { labels: '{alertname="LearnerStalled", task="untrained"}', value: 1 }

  - name: lag that grows, but not a backlog that shrinks or a partition reported twice
    interval: 1m
    input_series:
      - { series: 'labelsieve_lag_records{task="slow", partition="0", instance="a"}', values: 0+100x20 }
      - { series: 'labelsieve_lag_records{task="slow", partition="1", instance="b"}', values: 0+100x20 }
      - { series: 'labelsieve_lag_records{task="backlog", partition="0"}', values: 900000-10000x20 }
      - { series: 'labelsieve_lag_records{task="twice", partition="0", instance="a"}', values: 600+1x20 }
      - { series: 'labelsieve_lag_records{task="twice", partition="0", instance="b"}', values: 600+1x20 }
    alert_rule_test:
      - { alertname: LagGrowing, eval_time: 12m }
      - alertname: LagGrowing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, task: slow }
            exp_annotations:
              summary: slow is 4k records behind, and falling further.
              runbook: docs/guides/monitor.md#laggrowing

  - name: a spent total alerts once for all replicas, and a total of 0 never
    interval: 1m
    input_series:
      - { series: 'labelsieve_budget_left{task="t", role="labeller", instance="a"}', values: 2 1 0x5 }
      - { series: 'labelsieve_budget_left{task="t", role="labeller", instance="b"}', values: 2 1 0x5 }
      - { series: 'labelsieve_queries_total{task="t", role="labeller", instance="a"}', values: 0 1 2x5 }
      - { series: 'labelsieve_budget_left{task="t", role="expert"}', values: 0x7 }
      - { series: 'labelsieve_queries_total{task="t", role="expert"}', values: 0x7 }
    alert_rule_test:
      - { alertname: BudgetSpent, eval_time: 1m }
      - alertname: BudgetSpent
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, task: t, role: labeller }
            exp_annotations:
              summary: t has spent its whole labeller budget.
              runbook: docs/guides/monitor.md#budgetspent

  - name: questions that wait or have expired, across a restart, but not a busy or an idle role
    interval: 1m
    input_series:
      - { series: 'labelsieve_open_questions{task="away", role="expert"}', values: 3x100 stale _ 3x200 }
      - { series: 'labelsieve_role_silent{task="away", role="expert"}', values: 0x100 stale _ 0x200 }
      - { series: 'labelsieve_answers_total{task="away", role="expert"}', values: 7x100 stale _ 7x200 }
      - { series: 'labelsieve_open_questions{task="silent", role="labeller"}', values: 0x300 }
      - { series: 'labelsieve_role_silent{task="silent", role="labeller"}', values: 1x300 }
      - { series: 'labelsieve_open_questions{task="busy", role="labeller"}', values: 20x300 }
      - { series: 'labelsieve_role_silent{task="busy", role="labeller"}', values: 0x300 }
      - { series: 'labelsieve_answers_total{task="busy", role="labeller"}', values: 0x150 1x150 }
      - { series: 'labelsieve_open_questions{task="idle", role="labeller"}', values: 0x300 }
      - { series: 'labelsieve_role_silent{task="idle", role="labeller"}', values: 0x300 }
    alert_rule_test:
      - { alertname: QuestionsUnanswered, eval_time: 3h }
    promql_expr_test:
      - expr: count by (alertname, task, role) (ALERTS{alertstate="firing"})
        eval_time: 5h
        exp_samples:
          - { labels: '{alertname="QuestionsUnanswered", task="away", role="expert"}', value: 1 }
          - { labels: '{alertname="QuestionsUnanswered", task="silent", role="labeller"}', value: 1 }

  - name: a real fall in either accuracy, but not a wobble or an interval that narrows
    interval: 1m
    input_series:
      - { series: 'labelsieve_held_out_accuracy_ratio{task="held-out", instance="old"}', values: 0.9x10 stale }
      - { series: 'labelsieve_held_out_accuracy_ratio{task="held-out", instance="new"}', values: _x11 0.8x30 }
      - { series: 'labelsieve_held_out_accuracy_ratio{task="wobble"}', values: 0.9x10 0.87x30 }
      - { series: 'labelsieve_audited_accuracy_ratio{task="audited", bound="low"}', values: 0.85x10 0.6x30 }
      - { series: 'labelsieve_audited_accuracy_ratio{task="audited", bound="high"}', values: 0.95x10 0.8x30 }
      - { series: 'labelsieve_audited_accuracy_ratio{task="narrowing", bound="low"}', values: 0.4x10 0.6x30 }
      - { series: 'labelsieve_audited_accuracy_ratio{task="narrowing", bound="high"}', values: 1x10 0.7x30 }
    promql_expr_test:
      - expr: count by (alertname, task) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="AccuracyFalling", task="held-out"}', value: 1 }
          - { labels: '{alertname="AccuracyFalling", task="audited"}', value: 1 }

  - name: an unreliable labeller, but not a newcomer or one who has left
    interval: 1m
    input_series:
      - { series: 'labelsieve_labeller_reliability_ratio{task="t", labeller="guessing"}', values: 0.4x10 }
      - { series: 'labelsieve_labeller_answers_total{task="t", labeller="guessing"}', values: 30+5x10 }
      - { series: 'labelsieve_labeller_reliability_ratio{task="t", labeller="careful"}', values: 0.9x10 }
      - { series: 'labelsieve_labeller_answers_total{task="t", labeller="careful"}', values: 30+5x10 }
      - { series: 'labelsieve_labeller_reliability_ratio{task="t", labeller="new"}', values: 0.4x10 }
      - { series: 'labelsieve_labeller_answers_total{task="t", labeller="new"}', values: 0+1x10 }
      - { series: 'labelsieve_labeller_reliability_ratio{task="t", labeller="left"}', values: 0.4x10 }
      - { series: 'labelsieve_labeller_answers_total{task="t", labeller="left"}', values: 90x10 }
    alert_rule_test:
      - alertname: LabellerUnreliable
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, task: t, labeller: guessing }
            exp_annotations:
              summary: About 40% of guessing's answers for t are right.
              runbook: docs/guides/monitor.md#labellerunreliable

  - name: many rejects or nothing but rejects, but not a trickle or old ones on a new replica
    interval: 1m
    input_series:
      - { series: 'labelsieve_rejected_total{task="broken"}', values: 0+100x10 }
      - { series: 'labelsieve_events_total{task="broken"}', values: 5000x10 }
      - { series: 'labelsieve_rejected_total{task="surge"}', values: 0+100x10 }
      - { series: 'labelsieve_events_total{task="surge"}', values: 0+900x10 }
      - { series: 'labelsieve_rejected_total{task="large"}', values: 0+100x10 }
      - { series: 'labelsieve_events_total{task="large"}', values: 0+90000x10 }
      - { series: 'labelsieve_rejected_total{task="quiet"}', values: 0+1x10 }
      - { series: 'labelsieve_events_total{task="quiet"}', values: 0+1x10 }
      - { series: 'labelsieve_rejected_total{task="old", instance="new"}', values: _x6 9000x4 }
      - { series: 'labelsieve_events_total{task="old", instance="new"}', values: _x6 100+10x4 }
    promql_expr_test:
      - expr: count by (alertname, task) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="RejectsSurging", task="broken"}', value: 1 }
          - { labels: '{alertname="RejectsSurging", task="surge"}', value: 1 }

  - name: events missed in the last day, also by a learner that has only just come back
    interval: 2m
    input_series:
      - { series: 'labelsieve_missed_total{task="back"}', values: _x990 90x10 }
      - { series: 'labelsieve_missed_total{task="again"}', values: 50x990 90x10 }
      - { series: 'labelsieve_missed_total{task="long ago"}', values: 0x10 90x990 }
      - { series: 'labelsieve_missed_total{task="never"}', values: 0x1000 }
    promql_expr_test:
      - expr: count by (task) (ALERTS{alertname="EventsMissed", alertstate="firing"})
        eval_time: 2000m
        exp_samples:
          - { labels: '{task="back"}', value: 1 }
          - { labels: '{task="again"}', value: 1 }

  - name: answers lost while no learner ran
    interval: 2m
    input_series:
      - { series: 'labelsieve_lost_total{task="back"}', values: _x990 3x10 }
      - { series: 'labelsieve_lost_total{task="long ago"}', values: 0x10 3x990 }
    promql_expr_test:
      - expr: count by (task) (ALERTS{alertname="AnswersLost", alertstate="firing"})
        eval_time: 2000m
        exp_samples:
          - { labels: '{task="back"}', value: 1 }

  - name: sure is withdrawn or has lapsed, but not while it holds or was never there
    interval: 1m
    input_series:
      - { series: 'labelsieve_sure_withdrawn{task="drifted"}', values: 0x5 1x15 }
      - { series: 'labelsieve_sure_withdrawn_by{task="drifted", cause="labellers"}', values: 0x5 1x15 }
      - { series: 'labelsieve_sure_withdrawn_by{task="drifted", cause="lapse"}', values: 0x20 }
      - { series: 'labelsieve_certified_precision_ratio{task="drifted"}', values: 0.95x5 stale }
      - { series: 'labelsieve_sure_withdrawn{task="unproven"}', values: 0x20 }
      - { series: 'labelsieve_certified_precision_ratio{task="unproven"}', values: 0.95x5 stale }
      - { series: 'labelsieve_sure_withdrawn{task="cascade"}', values: 0x20 }
      - { series: 'labelsieve_certified_agreement_ratio{task="cascade"}', values: 0.95x5 stale }
      - { series: 'labelsieve_sure_withdrawn{task="partly"}', values: 0x20 }
      - { series: 'labelsieve_certified_precision_ratio{task="partly"}', values: 0.95x20 }
      - { series: 'labelsieve_class_certified_ratio{task="partly", class="fraud"}', values: 0.99x5 stale }
      - { series: 'labelsieve_sure_withdrawn{task="holds"}', values: 0x20 }
      - { series: 'labelsieve_certified_precision_ratio{task="holds"}', values: 0.95x20 }
      - { series: 'labelsieve_class_certified_ratio{task="holds", class="fraud"}', values: 0.99x20 }
      - { series: 'labelsieve_sure_withdrawn{task="young"}', values: 0x20 }
    promql_expr_test:
      - expr: count by (task, class, cause) (ALERTS{alertname="SureWithdrawn", alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{task="drifted", cause="labellers"}', value: 1 }
          - { labels: '{task="unproven", cause="evidence"}', value: 1 }
          - { labels: '{task="cascade", cause="evidence"}', value: 1 }
          - { labels: '{task="partly", class="fraud", cause="evidence"}', value: 1 }

  - name: a better kept model, and a language model that stays paused but not one that recovers
    interval: 1m
    input_series:
      - { series: 'labelsieve_better_model_version{task="worse"}', values: 0x10 1798747200123x10 }
      - { series: 'labelsieve_better_model_version{task="fine"}', values: 0x20 }
      - { series: 'labelsieve_llm_paused{task="t", labeller="down"}', values: 1x8 0 1x11 }
      - { series: 'labelsieve_llm_paused{task="t", labeller="busy"}', values: 1x5 0x5 1x10 }
      - { series: 'labelsieve_agreement_broken_by{task="t", cause="cap"}', values: 0x10 1x10 }
      - { series: 'labelsieve_agreement_broken_by{task="t", cause="outage"}', values: 0x5 1x2 0x13 }
    alert_rule_test:
      - alertname: ModelRegressed
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, task: worse }
            exp_annotations:
              summary: worse serves a model that is clearly worse than model 1798747200123.
              runbook: docs/guides/monitor.md#modelregressed
      - alertname: AgreementBroken
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, task: t, cause: cap }
            exp_annotations:
              summary: The cascade of t is below its agreement. The cause is cap.
              runbook: docs/guides/monitor.md#agreementbroken
      - alertname: LanguageModelPaused
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, task: t, labeller: down }
            exp_annotations:
              summary: Calls to down for t have failed for 15 minutes.
              runbook: docs/guides/monitor.md#languagemodelpaused
