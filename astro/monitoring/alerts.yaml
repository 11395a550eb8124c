# Prometheus rules for the gateway. docs/on-call.md has the remedy for each, under its name.
groups:
  - name: modelyard-gateway
    rules:
      - alert: GatewayDown
        expr: absent(up{job="modelyard-gateway"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of the gateway can be scraped.
      - alert: GatewayErrors
        expr: |
          sum by (submission) (rate(modelyard_gateway_requests_total{outcome=~"model_error|gateway_error"}[5m]))
            / sum by (submission) (rate(modelyard_gateway_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 'Over 5% of the requests to {{ or $labels.submission "no known model" }} fail.'
      - alert: ModelDown
        expr: max by (submission) (modelyard_gateway_model_down) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.submission }} cannot be reached.'
      - alert: NameOnFallback
        expr: sum by (name, submission) (rate(modelyard_gateway_fallbacks_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.name }} is answered by its previous model, {{ $labels.submission }}.'
      - alert: ModelOverloaded
        expr: sum by (submission) (rate(modelyard_gateway_requests_total{outcome="overloaded"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.submission }} is at its limit of requests, and more are refused.'
      - alert: ModelSlow
        expr: |
          histogram_quantile(0.95, sum by (submission, le) (rate(modelyard_gateway_first_token_seconds_bucket[5m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'Over 5% of the requests to {{ $labels.submission }} wait more than 10 s for text.'
      - alert: RoutesStale
        expr: max by (source) (modelyard_gateway_routes_stale) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'A gateway cannot read the {{ $labels.source }}, and answers by what it knew.'
      - alert: KeyRateLimited
        expr: sum by (key) (rate(modelyard_gateway_requests_total{outcome="rate_limited"}[5m])) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: 'The key {{ $labels.key }} keeps reaching its rate limit.'
