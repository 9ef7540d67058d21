groups:
  - name: fairlead
    rules:
      - alert: FairleadCannotWatch
        expr: fairlead_api_up{resource!="servicecidrs"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} cannot watch {{ $labels.resource }}, and serves what it last knew."
          description: The agent's log has the cause.
      - alert: FairleadMapFull
        expr: fairlead_map_full == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.object }} does not fit {{ $labels.map }} on {{ $labels.node }}."
          description: "Raise {{ $labels.flag }}."
      - alert: FairleadMapNearlyFull
        expr: fairlead_map_entries / fairlead_map_max_entries > 0.9
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.map }} on {{ $labels.node }} is {{ $value | humanizePercentage }} full."
          description: "`fairlead status` names the flag that sizes it."
      - alert: FairleadDropsTraffic
        expr: rate(fairlead_drops_total{reason=~"backends_changing"}[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} drops Service traffic: {{ $labels.reason }}."
          description: "`fairlead monitor --type drop` shows whose."
      - alert: FairleadKeepsRepairing
        expr: changes(fairlead_repairs_total[30m]) > 3
        labels:
          severity: warning
        annotations:
          summary: "Something on {{ $labels.node }} keeps changing Fairlead's state ({{ $labels.what }})."
          description: Look for another program that manages nftables, tc hooks or bpffs.
