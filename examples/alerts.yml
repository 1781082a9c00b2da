# Prometheus alert rules for `edge-tta run --serve`. Name this file under `rule_files`, and call
# the scrape job edge-tta. After a change: promtool test rules alerts.test.yml
groups:
  - name: edge-tta
    rules:
      - alert: CameraDown
        # Summed, so that a camera which goes from stalled to down is one outage.
        expr: sum without (state) (edge_tta_source_state{state=~"waiting|stalled|down|unusable"}) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.source }} gives no usable frames. Check its power and its cable, then the run's log."

      - alert: CameraCovered
        expr: edge_tta_covered == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.source }} shows nothing. Check its lens and its lighting."

      - alert: CameraLongShifted
        # A mean, so that a few good minutes don't hide it. `for` gives a new run its hour.
        expr: avg_over_time(edge_tta_shifted[1h]) > 0.8 and edge_tta_connected == 1 and edge_tta_covered == 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.source }} has looked unlike good conditions for over an hour. Clean its lens, and check its focus."

      - alert: SavesFailing
        expr: edge_tta_write_failing{output="state"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "What is learned is not being saved. Check the space on the disk of {{ $labels.instance }}."

      - alert: RunDown
        # With no run there are no metrics, and none of the above can fire.
        expr: up{job="edge-tta"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "edge-tta does not answer at {{ $labels.instance }}. Check the device and its service."
