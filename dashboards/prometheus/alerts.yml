# `max by` joins the equal answers of several workers, so that each matter is one alert.
# `last_over_time` carries an alert across a restart of the lab, so that it is not raised twice.
groups:
  - name: nxlab
    rules:
      - alert: NxlabRegression
        expr: |
          max by (regression, suite, workload, variant, device_model, kind, virtual)
            (last_over_time(nxlab_regression_ratio{state="confirmed"}[5m])) - 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.workload }} is {{ $value | humanizePercentage }} worse on {{ $labels.device_model }} ({{ $labels.kind }})"
          description: "Reruns confirmed it. `nxlab regressions show {{ $labels.regression }}` has the evidence."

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
