"""`watch` across machines: collectors, Kafka, workers and Redis. See docs/cluster.md."""
