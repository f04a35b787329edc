# For `promtool test rules`. Samples are a minute apart.
rule_files: [../../../dashboards/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a confirmed regression is one alert for two workers, lasts through a restart, and ends
    interval: 1m
    input_series:
      - series: 'nxlab_regression_ratio{instance="a", regression="7", state="confirmed", metric="latency", suite="nightly", workload="nss", variant="default", device_model="P", kind="android", virtual="false"}'
        values: 1.3 1.3 1.3 stale _ 1.3 1.3 stale
      - series: 'nxlab_regression_ratio{instance="b", regression="7", state="confirmed", metric="latency", suite="nightly", workload="nss", variant="default", device_model="P", kind="android", virtual="false"}'
        values: 1.3 1.3 1.3 stale
      - series: 'nxlab_regression_ratio{regression="8", state="unconfirmed", suite="nightly", workload="deit"}'
        values: 1.5x20
    alert_rule_test:
      - eval_time: 2m
        alertname: NxlabRegression
        exp_alerts: &regressed
          - exp_labels: {severity: warning, regression: "7", suite: nightly, workload: nss, variant: default, device_model: P, kind: android, virtual: "false"}
            exp_annotations:
              summary: nss is 30% worse on P (android)
              description: Reruns confirmed it. `nxlab regressions show 7` has the evidence.
      - {eval_time: 4m, alertname: NxlabRegression, exp_alerts: *regressed}
      - {eval_time: 12m, alertname: NxlabRegression}

  - name: an incident is one alert, however many series it comes to move, and its regressions raise none
    interval: 1m
    input_series:
      - series: 'nxlab_incident_series{incident="3", cause="phone", device="p1", virtual="false"}'
        values: 4 4 10 10
      - series: 'nxlab_regression_ratio{regression="7", incident="3", state="confirmed"}'
        values: 1.3x4
      - series: 'nxlab_regression_score_change{regression="8", incident="3", state="confirmed"}'
        values: -1.5x4
    alert_rule_test:
      - eval_time: 3m
        alertname: NxlabIncident
        exp_alerts:
          - exp_labels: {severity: warning, incident: "3", cause: phone, device: p1, virtual: "false"}
            exp_annotations:
              summary: "One cause has moved 10 series: phone, on p1"
              description: Its regressions raise no alerts of their own. `nxlab incidents show 3` lists the series.
      - {eval_time: 3m, alertname: NxlabRegression}
      - {eval_time: 3m, alertname: NxlabScoreRegression}

  - name: a fall in a score alerts once it is confirmed
    interval: 1m
    input_series:
      - series: 'nxlab_regression_score_change{regression="8", metric="psnr", state="confirmed", suite="nightly", workload="nss", variant="default", device_model="P", kind="android", virtual="false"}'
        values: -1.5x5
      - series: 'nxlab_regression_score_change{regression="9", metric="psnr", state="unconfirmed"}'
        values: -1.5x5
    alert_rule_test:
      - eval_time: 2m
        alertname: NxlabScoreRegression
        exp_alerts:
          - exp_labels: {severity: warning, regression: "8", metric: psnr, suite: nightly, workload: nss, variant: default, device_model: P, kind: android, virtual: "false"}
            exp_annotations:
              summary: psnr of nss is worse, by -1.5, on P (android)
              description: Reruns confirmed it. `nxlab regressions show 8` has the evidence.

  - name: a suite is stale only past its time, and until it measures again
    interval: 1m
    input_series:
      - series: 'nxlab_suite_stale_timestamp_seconds{suite="stopped"}'
        values: 600x20 90000x10
      - series: 'nxlab_suite_stale_timestamp_seconds{suite="fine"}'
        values: 90000x30
    alert_rule_test:
      - {eval_time: 9m, alertname: NxlabSuiteStale}
      - eval_time: 11m
        alertname: NxlabSuiteStale
        exp_alerts:
          - exp_labels: {severity: warning, suite: stopped}
            exp_annotations:
              summary: The suite stopped has stopped giving results
              description: Its graphs show old numbers. `nxlab suite list` shows its last night.
      - {eval_time: 22m, alertname: NxlabSuiteStale}

  - name: quarantine alerts at once, and a need for attention after a while
    interval: 1m
    input_series:
      - series: 'nxlab_device_state{device="p1", device_model="P", host="rack", kind="android", virtual="false", state="quarantined"}'
        values: 1x3 stale
      - series: 'nxlab_device_state{device="p2", host="rack", kind="android", virtual="false", state="needs-attention"}'
        values: 1x20
      - series: 'nxlab_device_state{device="p3", state="held"}'
        values: 1x20
    alert_rule_test:
      - eval_time: 1m
        alertname: NxlabDeviceQuarantined
        exp_alerts:
          - exp_labels: {severity: warning, device: p1, device_model: P, host: rack, kind: android, virtual: "false"}
            exp_annotations:
              summary: p1 is quarantined
              description: "`nxlab devices` gives the fault. Once it is mended, run `nxlab devices resume p1`."
      - {eval_time: 10m, alertname: NxlabDeviceQuarantined}
      - {eval_time: 4m, alertname: NxlabDeviceNeedsAttention}
      - eval_time: 6m
        alertname: NxlabDeviceNeedsAttention
        exp_alerts:
          - exp_labels: {severity: warning, device: p2, host: rack, kind: android, virtual: "false"}
            exp_annotations: {summary: p2 needs a person, description: "`nxlab devices` gives the cure."}

  - name: a host alerts unless it is drained or back within minutes
    interval: 1m
    input_series:
      - {series: 'nxlab_host_up{host="dead"}', values: 0x10}
      - {series: 'nxlab_host_drained{host="dead"}', values: 0x10}
      - {series: 'nxlab_host_up{host="serviced"}', values: 0x10}
      - {series: 'nxlab_host_drained{host="serviced"}', values: 1x10}
      - {series: 'nxlab_host_up{host="rebooted"}', values: 1x4 0x3 1x3}
    alert_rule_test:
      - eval_time: 7m
        alertname: NxlabHostDown
        exp_alerts:
          - exp_labels: {severity: critical, host: dead}
            exp_annotations:
              summary: The host dead is down
              description: Its phones cannot be used. `nxlab hosts` gives the cause.

  - name: a queue from which nothing starts is stuck
    interval: 1m
    input_series:
      - {series: nxlab_queue_longest_wait_seconds, values: 0+60x60}
      - {series: 'nxlab_stage_duration_seconds_count{stage="queue"}', values: 5x60}
    alert_rule_test:
      - {eval_time: 30m, alertname: NxlabQueueStuck}
      - eval_time: 40m
        alertname: NxlabQueueStuck
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A run has waited 40m 0s for a device
              description: &queue-cure "`nxlab jobs` lists what is queued, and `nxlab status JOB` says what it waits for."

  - name: a queue that moves is stuck only when it has left a run behind for hours
    interval: 1m
    input_series:
      - {series: nxlab_queue_longest_wait_seconds, values: 0+60x400}
      - {series: 'nxlab_stage_duration_seconds_count{stage="queue"}', values: 0+1x400}
    alert_rule_test:
      - {eval_time: 5h, alertname: NxlabQueueStuck}
      - eval_time: 370m
        alertname: NxlabQueueStuck
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: A run has waited 6h 10m 0s for a device, description: *queue-cure}

  - name: the disk is low 5 GiB before the lab refuses work
    interval: 1m
    input_series:
      - {series: nxlab_disk_min_free_bytes, values: 1073741824x10}
      - {series: 'nxlab_disk_free_bytes{folder="artifacts"}', values: 5905580032x10}
      - {series: 'nxlab_disk_free_bytes{folder="home"}', values: 6979321856x10}
    alert_rule_test:
      - eval_time: 6m
        alertname: NxlabDiskLow
        exp_alerts:
          - exp_labels: {severity: warning, folder: artifacts}
            exp_annotations:
              summary: Only 5.5GiB is free for the lab's artifacts
              description: The lab will soon refuse new work. Run `nxlab gc`, or free some space.

  - name: the lab is down when no worker answers
    interval: 1m
    input_series:
      - {series: 'nxlab_info{instance="a"}', values: 1 stale}
      - {series: 'nxlab_info{instance="b"}', values: 1x5 stale}
    alert_rule_test:
      - {eval_time: 5m, alertname: NxlabDown}
      - eval_time: 9m
        alertname: NxlabDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus cannot read the lab's metrics
              description: The coordinator or its database is down, or the token is wrong. Prometheus's Targets page has the error.

  - name: a cap that bites is told
    interval: 1m
    input_series:
      - {series: 'nxlab_metrics_dropped{what="series"}', values: 12x20}
      - {series: 'nxlab_metrics_dropped{what="devices"}', values: 0x20}
    alert_rule_test:
      - eval_time: 16m
        alertname: NxlabMetricsDropped
        exp_alerts:
          - exp_labels: {severity: info, what: series}
            exp_annotations:
              summary: 12 series are left out of the metrics
              description: They are past the cap. Retire the devices and suites that are no longer used.

  - name: a failed cell and a partial night alert, and a passed or cancelled cell does not
    interval: 1m
    input_series:
      - series: 'nxlab_cell_outcome{suite="s", workload="nss", cell="nss 1x8", device_model="P", kind="android", virtual="false", outcome="wrong-output"}'
        values: 1x3 stale
      - series: 'nxlab_cell_outcome{instance="a", suite="s", cell="deit", outcome="not-run"}'
        values: 1x20
      - series: 'nxlab_cell_outcome{instance="b", suite="s", cell="deit", outcome="not-run"}'
        values: 1x20
      - series: 'nxlab_cell_outcome{suite="t", cell="a", outcome="passed"}'
        values: 1x20
      - series: 'nxlab_cell_outcome{suite="t", cell="b", outcome="cancelled"}'
        values: 1x20
    alert_rule_test:
      - eval_time: 1m
        alertname: NxlabCellFailed
        exp_alerts:
          - exp_labels: {severity: warning, suite: s, workload: nss, cell: nss 1x8, device_model: P, kind: android, virtual: "false", outcome: wrong-output}
            exp_annotations:
              summary: "nss 1x8 on P (android): wrong-output"
              description: Its graphs show its last good result. `nxlab suite report s` has the failure.
      - {eval_time: 10m, alertname: NxlabCellFailed}
      - eval_time: 1m
        alertname: NxlabNightPartial
        exp_alerts:
          - exp_labels: {severity: warning, suite: s}
            exp_annotations:
              summary: The last night of the suite s lacks 1 of its results
              description: "`nxlab suite report s` says why, and `nxlab rerun JOB --missing` completes a job."

  - name: a device alerts once it has been held or offline for half an hour
    interval: 1m
    input_series:
      - series: 'nxlab_device_unwell_seconds{device="p1", state="held"}'
        values: 0+60x40
      - series: 'nxlab_device_unwell_seconds{device="p2", state="offline"}'
        values: 0+60x40
    alert_rule_test:
      - {eval_time: 29m, alertname: NxlabDeviceHeld}
      - {eval_time: 29m, alertname: NxlabDeviceOffline}
      - eval_time: 31m
        alertname: NxlabDeviceHeld
        exp_alerts:
          - exp_labels: {severity: warning, device: p1}
            exp_annotations:
              summary: p1 has been held for 31m 0s
              description: It is too hot, not charging or out of space. `nxlab devices` says which.
      - eval_time: 31m
        alertname: NxlabDeviceOffline
        exp_alerts:
          - exp_labels: {severity: warning, device: p2}
            exp_annotations:
              summary: p2 has been offline for 31m 0s
              description: Check its cable. If it has left the lab, run `nxlab devices remove p2`.

  - name: damage and a gc that holds back
    interval: 1m
    input_series:
      - series: nxlab_damaged_files
        values: 0 0 2
      - series: nxlab_gc_held_back
        values: 0 0 1
    alert_rule_test:
      - {eval_time: 1m, alertname: NxlabFilesDamaged}
      - {eval_time: 1m, alertname: NxlabGcHeldBack}
      - eval_time: 2m
        alertname: NxlabFilesDamaged
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Damaged files in the lab's store: 2"
              description: Its disk may be failing. `nxlab verify` names them, and sending a file again mends it.
      - eval_time: 2m
        alertname: NxlabGcHeldBack
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: gc would remove most of the lab's jobs, and has held back
              description: Check the clock. `nxlab gc --dry-run` says more.
