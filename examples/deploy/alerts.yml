groups:
  - name: toolveto
    rules:
      - alert: ToolvetoNotReady
        expr: toolveto_ready == 0
        for: 1m
      - alert: ToolvetoCallsFailing
        expr: sum by (instance) (increase(toolveto_failures_total[5m])) > 0
      - alert: ToolvetoReloadFailed
        expr: toolveto_policy_reload_failed == 1
        for: 5m
      - alert: ToolvetoRequestWaiting
        expr: max(toolveto_oldest_pending_request_seconds) > 900
