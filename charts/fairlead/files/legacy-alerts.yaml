# These drop reasons occur only on the legacy path.
groups:
  - name: fairlead-legacy
    rules:
      - alert: FairleadRefusesFlows
        expr: increase(fairlead_drops_total{reason=~"flow_table_full|no_nat_port"}[5m]) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.node }} refuses new connections: {{ $labels.reason }}."
          description: "`fairlead doctor` names the limit and the remedy."
      - alert: FairleadDropsTraffic
        expr: rate(fairlead_drops_total{reason=~"no_nat_address|no_route|forwarding_off|rewrite_failed|unhooked_device"}[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} drops Service traffic: {{ $labels.reason }}."
          description: "`fairlead monitor --type drop` shows whose."
