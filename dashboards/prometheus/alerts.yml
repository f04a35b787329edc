# `max by` joins the equal answers of several workers, so that each matter is one alert.
# `last_over_time` carries an alert across a restart of the lab, so that it is not raised twice.
groups:
  - name: nxlab
    rules:
      - alert: NxlabIncident
        expr: max by (incident, cause, device, virtual) (last_over_time(nxlab_incident_series[5m]))
        labels: {severity: warning}
        annotations:
          summary: "One cause has moved {{ $value }} series: {{ $labels.cause }}, on {{ $labels.device }}"
          description: "Its regressions raise no alerts of their own. `nxlab incidents show {{ $labels.incident }}` lists the series."

      - alert: NxlabRegression
        expr: |
          max by (regression, suite, workload, variant, device_model, kind, virtual)
            (last_over_time(nxlab_regression_ratio{state="confirmed", incident=""}[5m])) - 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.workload }} is {{ $value | humanizePercentage }} worse on {{ $labels.device_model }} ({{ $labels.kind }})"
          description: "Reruns confirmed it. `nxlab regressions show {{ $labels.regression }}` has the evidence."

      - alert: NxlabScoreRegression
        expr: |
          max by (regression, metric, suite, workload, variant, device_model, kind, virtual)
            (last_over_time(nxlab_regression_score_change{state="confirmed", incident=""}[5m]))
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.metric }} of {{ $labels.workload }} is worse, by {{ $value | printf "%+.3g" }}, on {{ $labels.device_model }} ({{ $labels.kind }})'
          description: "Reruns confirmed it. `nxlab regressions show {{ $labels.regression }}` has the evidence."

      - alert: NxlabCellFailed
        expr: |
          max by (suite, workload, cell, device_model, kind, virtual, outcome)
            (last_over_time(nxlab_cell_outcome{outcome=~"wrong-output|failed|over-budget"}[5m]))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cell }} on {{ $labels.device_model }} ({{ $labels.kind }}): {{ $labels.outcome }}"
          description: "Its graphs show its last good result. `nxlab suite report {{ $labels.suite }}` has the failure."

      - alert: NxlabNightPartial
        expr: |
          count by (suite) (
            max by (suite, cell, device_model, kind) (last_over_time(nxlab_cell_outcome{outcome="not-run"}[5m])))
        labels: {severity: warning}
        annotations:
          summary: "The last night of the suite {{ $labels.suite }} lacks {{ $value }} of its results"
          description: "`nxlab suite report {{ $labels.suite }}` says why, and `nxlab rerun JOB --missing` completes a job."

      - alert: NxlabSuiteStale
        expr: time() - max by (suite) (last_over_time(nxlab_suite_stale_timestamp_seconds[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The suite {{ $labels.suite }} has stopped giving results"
          description: "Its graphs show old numbers. `nxlab suite list` shows its last night."

      - alert: NxlabDeviceQuarantined
        expr: max by (device, device_model, host, kind, virtual) (last_over_time(nxlab_device_state{state="quarantined"}[5m]))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} is quarantined"
          description: "`nxlab devices` gives the fault. Once it is mended, run `nxlab devices resume {{ $labels.device }}`."

      - alert: NxlabDeviceNeedsAttention
        expr: max by (device, device_model, host, kind, virtual) (nxlab_device_state{state="needs-attention"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} needs a person"
          description: "`nxlab devices` gives the cure."

      - alert: NxlabDeviceHeld
        expr: max by (device, device_model, host, kind, virtual) (last_over_time(nxlab_device_unwell_seconds{state="held"}[5m])) > 1800
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} has been held for {{ $value | humanizeDuration }}"
          description: "It is too hot, not charging or out of space. `nxlab devices` says which."

      - alert: NxlabDeviceOffline
        expr: max by (device, device_model, host, kind, virtual) (last_over_time(nxlab_device_unwell_seconds{state="offline"}[5m])) > 1800
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} has been offline for {{ $value | humanizeDuration }}"
          description: "Check its cable. If it has left the lab, run `nxlab devices remove {{ $labels.device }}`."

      - alert: NxlabHostDown
        expr: max by (host) (nxlab_host_up) == 0 unless max by (host) (nxlab_host_drained) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The host {{ $labels.host }} is down"
          description: "Its phones cannot be used. `nxlab hosts` gives the cause."

      # A long queue that moves, as a suite's does, is not stuck.
      - alert: NxlabQueueStuck
        expr: |
          max(nxlab_queue_longest_wait_seconds) > 1800
            unless max(increase(nxlab_stage_duration_seconds_count{stage="queue"}[30m])) > 0
          or max(nxlab_queue_longest_wait_seconds) > 6 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A run has waited {{ $value | humanizeDuration }} for a device"
          description: "`nxlab jobs` lists what is queued, and `nxlab status JOB` says what it waits for."

      - alert: NxlabDiskLow
        expr: |
          min by (folder) (nxlab_disk_free_bytes) < scalar(max(nxlab_disk_min_free_bytes)) + 5 * 1024 ^ 3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Only {{ $value | humanize1024 }}B is free for the lab's {{ $labels.folder }}"
          description: "The lab will soon refuse new work. Run `nxlab gc`, or free some space."

      - alert: NxlabFilesDamaged
        expr: max(last_over_time(nxlab_damaged_files[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Damaged files in the lab's store: {{ $value }}"
          description: "Its disk may be failing. `nxlab verify` names them, and sending a file again mends it."

      - alert: NxlabGcHeldBack
        expr: max(last_over_time(nxlab_gc_held_back[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "gc would remove most of the lab's jobs, and has held back"
          description: "Check the clock. `nxlab gc --dry-run` says more."

      # The other alerts fall silent when their metrics go.
      - alert: NxlabDown
        expr: absent(nxlab_info)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot read the lab's metrics"
          description: "The coordinator or its database is down, or the token is wrong. Prometheus's Targets page has the error."

      - alert: NxlabMetricsDropped
        expr: max by (what) (nxlab_metrics_dropped) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} {{ $labels.what }} are left out of the metrics"
          description: "They are past the cap. Retire the devices and suites that are no longer used."
