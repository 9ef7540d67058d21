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
      # The first half needs kube-state-metrics. Without that, the second finds a node that had an agent within the hour.
      - alert: FairleadNodeHasNoAgent
        expr: |
          max by (node) (kube_node_info{os_image!~"Windows.*"})
            unless on (node) (
              kube_pod_info{pod=~"(fairlead|kube-proxy)-.*", host_network="true"}
                and on (namespace, pod) kube_pod_status_ready{condition="true"} == 1
            )
            unless on (node) fairlead_pending_updates
          or
          max by (node) (max_over_time(fairlead_pending_updates[1h]))
            unless on (node) fairlead_pending_updates
            unless on () kube_node_info
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.node }} has no agent and no kube-proxy, so its Services follow no change."
          description: "`kubectl fairlead status` says why. Mend the release, or run `kubectl fairlead migrate --back --node {{ $labels.node }}`."
      - alert: FairleadSyncIsStale
        expr: |
          time() - max by (node) (kubeproxy_sync_proxy_rules_last_timestamp_seconds) > 120
            and on (node) fairlead_pending_updates
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The agent of {{ $labels.node }} has not had every change in the kernel for minutes."
          description: The agent's log has the cause.
      - alert: FairleadServiceHasNoBackend
        expr: rate(fairlead_drops_total{reason=~"no_backend"}[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} refuses clients of a Service that has no usable endpoint."
          description: "`kubectl fairlead monitor --type drop --node {{ $labels.node }}` names the Service."
      - alert: FairleadBadNotes
        expr: rate(fairlead_drops_total{reason=~"bad_note|stale_note|missing_note"}[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} drops packets of kept clients: {{ $labels.reason }}."
          description: Check that the nodes agree on the cluster key and the time, and that nothing between them drops notes.
      - alert: FairleadBackendsEjected
        expr: fairlead_ejected_backends > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} has kept backends out for ten minutes: {{ $labels.cause }}."
          description: "They are ready in Kubernetes, and do not answer. `fairlead_ejected_since_seconds` names them."
