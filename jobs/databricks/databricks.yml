# Deploy from this folder: databricks bundle deploy --target dev --var catalog=...,node_type=...
bundle:
  name: fum

include:
  - resources/*.yml

artifacts:
  fum:
    type: whl
    path: ../..
    build: python -m pip wheel --no-deps --wheel-dir dist .

sync:
  paths:
    - ../..

variables:
  catalog:
    description: The Unity Catalog catalog for the tables and the model.
  schema:
    description: Its schema. It must hold a Volume named fum, with your settings in fum.yml.
  node_type:
    description: The node type of the job clusters, which depends on the cloud.
  cluster:
    description: The job cluster.
    type: complex
    default:
      spark_version: 17.3.x-cpu-ml-scala2.13
      node_type_id: ${var.node_type}
      num_workers: 2
      data_security_mode: SINGLE_USER
  options:
    description: What every task passes to fum.
    type: complex
    default:
      workspace: /Volumes/${var.catalog}/${var.schema}/fum/workspace
      config: /Volumes/${var.catalog}/${var.schema}/fum/fum.yml
      set: catalog=${var.catalog}.${var.schema}

# The model is <catalog>.<schema>.fum, so the targets never share a champion.
targets:
  dev:
    mode: development
    default: true
    variables:
      schema: fum_dev
  prod:
    mode: production
    workspace:
      root_path: /Workspace/Users/${workspace.current_user.userName}/.bundle/fum/prod
    variables:
      schema: fum_prod
