# For `serve deploy` and `serve run`. Set the model; to roll out another, change it and deploy again.
http_options:
  # Any other address needs LRTA_API_KEY in the nodes' environment, or no replica starts.
  host: 127.0.0.1
  port: 8000
  request_timeout_s: 300

logging_config:
  enable_access_log: false

applications:
  - name: lrta
    import_path: serve.app:build_app
    args:
      # An absolute directory or run, s3://bucket/path, or models:/NAME/VERSION.
      model: /absolute/path/to/run
      threads: 1
      # To let a chat model choose among the candidates, whose text then goes to it:
      # judge: {url: "https://api.openai.com/v1", model: MODEL}
    deployments:
      - name: ReportService
        autoscaling_config:
          min_replicas: 1
          max_replicas: 4
          target_ongoing_requests: 16
        ray_actor_options:
          # Keep this equal to `threads`.
          num_cpus: 1
          # With GPUs, 0.25 puts four replicas on each.
          num_gpus: 0
