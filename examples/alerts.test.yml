# promtool test rules alerts.test.yml. Each series has a value a minute.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: an outage fires whatever its states, and a blip or an ended file doesn't
    interval: 1m
    input_series:
      - { series: 'edge_tta_source_state{source="gate", state="stalled"}', values: 0 1 1 0 0 0 }
      - { series: 'edge_tta_source_state{source="gate", state="down"}', values: 0 0 0 1 1 0 }
      - { series: 'edge_tta_source_state{source="blip", state="down"}', values: 0 0 1 1 0 0 }
      - { series: 'edge_tta_source_state{source="file", state="ended"}', values: 1x5 }
      - { series: 'edge_tta_source_state{source="yard", state="live"}', values: 1x5 }
    alert_rule_test:
      - { eval_time: 2m, alertname: CameraDown }
      - eval_time: 3m
        alertname: CameraDown
        exp_alerts:
          - exp_labels: { source: gate, severity: critical }
            exp_annotations:
              summary: gate gives no usable frames. Check its power and its cable, then the run's log.
      - { eval_time: 5m, alertname: CameraDown }

  - name: a lens that stays covered fires, and a lorry that passes doesn't
    interval: 1m
    input_series:
      - { series: 'edge_tta_covered{source="gate"}', values: 0 1x9 }
      - { series: 'edge_tta_covered{source="road"}', values: 0 1 1 1 0 1 1 1 0 0 0 }
    alert_rule_test:
      - { eval_time: 5m, alertname: CameraCovered }
      - eval_time: 7m
        alertname: CameraCovered
        exp_alerts:
          - exp_labels: { source: gate, severity: warning }
            exp_annotations:
              summary: gate shows nothing. Check its lens and its lighting.

  - name: a long shift fires through a pause, but not a shower or a camera that is down
    interval: 1m
    input_series:
      - { series: 'edge_tta_shifted{source="gate"}', values: 1x39 0x2 1x50 }
      - { series: 'edge_tta_shifted{source="shower"}', values: 0x9 1x39 0x40 }
      - { series: 'edge_tta_shifted{source="dead"}', values: 1x60 stale }
      - { series: 'edge_tta_connected{source="gate"}', values: 1x90 }
      - { series: 'edge_tta_connected{source="shower"}', values: 1x90 }
      - { series: 'edge_tta_connected{source="dead"}', values: 1x60 0x29 }
      - { series: 'edge_tta_covered{source="gate"}', values: 0x90 }
      - { series: 'edge_tta_covered{source="shower"}', values: 0x90 }
      - { series: 'edge_tta_covered{source="dead"}', values: 0x90 }
    alert_rule_test:
      - { eval_time: 55m, alertname: CameraLongShifted }
      - eval_time: 70m
        alertname: CameraLongShifted
        exp_alerts:
          - exp_labels: { source: gate, severity: warning }
            exp_annotations:
              summary: gate has looked unlike good conditions for over an hour. Clean its lens, and check its focus.

  - name: saves fire until one works
    interval: 1m
    input_series:
      - { series: 'edge_tta_write_failing{instance="pi", output="state"}', values: 0 1x6 0 }
      - { series: 'edge_tta_write_failing{instance="pi", output="sample"}', values: 1x8 }
    alert_rule_test:
      - { eval_time: 5m, alertname: SavesFailing }
      - eval_time: 7m
        alertname: SavesFailing
        exp_alerts:
          - exp_labels: { instance: pi, output: state, severity: warning }
            exp_annotations:
              summary: What is learned is not being saved. Check the space on the disk of pi.
      - { eval_time: 8m, alertname: SavesFailing }

  - name: a run that is gone fires
    interval: 1m
    input_series:
      - { series: 'up{job="edge-tta", instance="pi"}', values: 1 0x4 }
      - { series: 'up{job="other", instance="pi"}', values: 0x5 }
    alert_rule_test:
      - eval_time: 3m
        alertname: RunDown
        exp_alerts:
          - exp_labels: { job: edge-tta, instance: pi, severity: critical }
            exp_annotations:
              summary: edge-tta does not answer at pi. Check the device and its service.
