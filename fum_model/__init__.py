"""The FUM model, its training loop and its ranking maths. Needs no Spark, Delta or MLflow."""
