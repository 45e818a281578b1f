resources:
  jobs:
    train:
      name: fum-train
      max_concurrent_runs: 1
      schedule:
        quartz_cron_expression: 0 30 0 * * ?
        timezone_id: UTC
      job_clusters:
        - job_cluster_key: fum
          new_cluster: ${var.cluster}
      tasks:
        - task_key: ingest
          job_cluster_key: fum
          max_retries: 2
          libraries:
            - whl: ../../../dist/*.whl
          python_wheel_task:
            package_name: fum
            entry_point: fum
            parameters:
              - "ingest"
              - "--workspace=${var.options.workspace}"
              - "--config=${var.options.config}"
              - "--set=${var.options.set}"
        - task_key: train
          depends_on:
            - task_key: ingest
          job_cluster_key: fum
          max_retries: 2
          libraries:
            - whl: ../../../dist/*.whl
          python_wheel_task:
            package_name: fum
            entry_point: fum
            parameters:
              - "train"
              - "--until={{job.trigger.time.iso_date}}"
              - "--workspace=${var.options.workspace}"
              - "--config=${var.options.config}"
              - "--set=${var.options.set}"
        - task_key: maintain
          depends_on:
            - task_key: train
          job_cluster_key: fum
          max_retries: 2
          libraries:
            - whl: ../../../dist/*.whl
          python_wheel_task:
            package_name: fum
            entry_point: fum
            parameters:
              - "maintain"
              - "--workspace=${var.options.workspace}"
              - "--config=${var.options.config}"
              - "--set=${var.options.set}"
