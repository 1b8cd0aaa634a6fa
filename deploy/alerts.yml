# Prometheus alerting rules. List this file under `rule_files`, or paste `groups` into a PrometheusRule's `spec`.
groups:
  - name: kernelproof
    rules:
      - alert: KernelproofWrongAnswer
        # Not increase(), which misses an answer that came before the first scrape. This fires until an hour after
        # the node is restarted, because a GPU that has been wrong once stays suspect.
        expr: max_over_time(kernelproof_verdicts_total{subject="node", verdict="wrong"}[1h]) > 0
        labels:
          severity: critical
        annotations:
          summary: "The kernels of {{ $labels.instance }} gave {{ $value }} wrong answer(s)"
          description: "The node's log names each problem, in a wrong_answer event."
