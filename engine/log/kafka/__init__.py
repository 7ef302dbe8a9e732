"""The log on Apache Kafka. Start at `log.py`; `clients.py` holds every patch to kafka-python."""
