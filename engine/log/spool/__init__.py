"""The spool, where events wait on the local disk for Kafka."""
