# Every replica reports the store's figures, so those take max. Only a replica's own figures are summed.
groups:
  - name: labelsieve
    rules:
      - alert: LearnerStalled
        # No replica is left, or one makes no progress, or the trainer has stopped reporting.
        expr: |
          (
            group by (task) (last_over_time(labelsieve_healthy[1d]))
              unless group by (task) (labelsieve_healthy{service="learner"})
          )
          or min by (task) (labelsieve_healthy{service="learner"}) == 0
          or time() - max by (task) (labelsieve_report_timestamp_seconds) > 300
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: The learner of {{ $labels.task }} is down or makes no progress.
          runbook: docs/guides/monitor.md#learnerstalled

      - record: task:labelsieve_lag_records:sum
        # In a rebalance, two replicas can briefly report the same partition.
        expr: sum by (task) (max by (task, partition) (labelsieve_lag_records))

      - alert: LagGrowing
        expr: task:labelsieve_lag_records:sum > 1000 and deriv(task:labelsieve_lag_records:sum[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.task }} is {{ $value | humanize }} records behind, and falling further."
          runbook: docs/guides/monitor.md#laggrowing

      - alert: BudgetSpent
        # A total of 0 turns a role off on purpose.
        expr: max by (task, role) (labelsieve_budget_left) == 0 and max by (task, role) (labelsieve_queries_total) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.task }} has spent its whole {{ $labels.role }} budget."
          runbook: docs/guides/monitor.md#budgetspent

      - alert: QuestionsUnanswered
        # The windows carry the wait across a learner's restart.
        expr: |
          max by (task, role) (
            max_over_time(labelsieve_open_questions[5m]) + max_over_time(labelsieve_role_silent[5m])
          ) > 0
          unless max by (task, role) (increase(labelsieve_answers_total[5m])) > 0
        for: 4h
        labels: { severity: warning }
        annotations:
          summary: No {{ $labels.role }} has answered for {{ $labels.task }} in 4 hours.
          runbook: docs/guides/monitor.md#questionsunanswered

      - alert: AccuracyFalling
        # Audits are few, so they count only once today's interval lies wholly below an earlier one.
        expr: |
          max by (task) (labelsieve_held_out_accuracy_ratio)
            < max by (task) (max_over_time(labelsieve_held_out_accuracy_ratio[1d])) - 0.05
          or max by (task) (labelsieve_audited_accuracy_ratio{bound="high"})
            < max by (task) (max_over_time(labelsieve_audited_accuracy_ratio{bound="low"}[7d]))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The accuracy of {{ $labels.task }} has fallen to {{ $value | humanizePercentage }} or less.
          runbook: docs/guides/monitor.md#accuracyfalling

      - alert: ModelRegressed
        expr: max by (task) (labelsieve_better_model_version) > 0
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.task }} serves a model that is clearly worse than model {{ $value | printf "%.0f" }}.'
          runbook: docs/guides/monitor.md#modelregressed

      - alert: LanguageModelPaused
        # The window carries the pause across a learner's restart, which forgets it until the next call fails.
        expr: max by (task, labeller) (max_over_time(labelsieve_llm_paused[2m])) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Calls to {{ $labels.labeller }} for {{ $labels.task }} have failed for 15 minutes.
          runbook: docs/guides/monitor.md#languagemodelpaused

      - alert: AgreementBroken
        expr: max by (task, cause) (labelsieve_agreement_broken_by) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The cascade of {{ $labels.task }} is below its agreement. The cause is {{ $labels.cause }}.
          runbook: docs/guides/monitor.md#agreementbroken

      - alert: LabellerUnreliable
        # Someone who has left stays unreliable for ever, so only those still answering count.
        expr: |
          max by (task, labeller) (labelsieve_labeller_reliability_ratio) < 0.6
          and max by (task, labeller) (labelsieve_labeller_answers_total) >= 30
          and max by (task, labeller) (increase(labelsieve_labeller_answers_total[1d])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: About {{ $value | humanizePercentage }} of {{ $labels.labeller }}'s answers for {{ $labels.task }} are right.
          runbook: docs/guides/monitor.md#labellerunreliable

      - alert: RejectsSurging
        expr: |
          max by (task) (rate(labelsieve_rejected_total[5m]))
            / max by (task) (rate(labelsieve_rejected_total[5m]) + rate(labelsieve_events_total[5m])) > 0.05
          and max by (task) (increase(labelsieve_rejected_total[5m])) >= 10
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.task }} rejects {{ $value | humanizePercentage }} of what it reads."
          runbook: docs/guides/monitor.md#rejectssurging

      - alert: EventsMissed
        # The count is often there from a learner's first scrape on, which `increase` would not see.
        expr: |
          max by (task) (labelsieve_missed_total)
            - (max by (task) (last_over_time(labelsieve_missed_total[30d] offset 1d)) or 0 * max by (task) (labelsieve_missed_total)) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} records left the events topic of {{ $labels.task }} before they were read."
          runbook: docs/guides/monitor.md#eventsmissed

      - alert: AnswersLost
        expr: |
          max by (task) (labelsieve_lost_total)
            - (max by (task) (last_over_time(labelsieve_lost_total[30d] offset 1d)) or 0 * max by (task) (labelsieve_lost_total)) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} answers or changes of {{ $labels.task }} left Kafka before they were read."
          runbook: docs/guides/monitor.md#answerslost

      - record: task_class:labelsieve_certified_ratio:max
        # Only a class with a precision of its own has the label `class`.
        expr: |
          max by (task, class) (
            labelsieve_certified_precision_ratio or labelsieve_certified_agreement_ratio or labelsieve_class_certified_ratio
          )

      - alert: SureWithdrawn
        # A certificate also ends with no alarm, when the audits in the window no longer prove it.
        expr: |
          max by (task, cause) (labelsieve_sure_withdrawn_by) == 1
          or on (task) label_replace(
            max by (task, class) (last_over_time(task_class:labelsieve_certified_ratio:max[1d]))
              and on (task) labelsieve_sure_withdrawn
              unless task_class:labelsieve_certified_ratio:max,
            "cause", "evidence", "", ""
          )
        labels: { severity: critical }
        annotations:
          summary: >-
            Predictions of {{ $labels.task }}{{ with $labels.class }} in the class {{ . }}{{ end }}
            have stopped being sure. The cause: {{ $labels.cause }}.
          runbook: docs/guides/monitor.md#surewithdrawn
