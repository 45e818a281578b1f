"""The Spark stages, and their edges: sources, Delta tables, Petastorm and MLflow."""
