import pytest
from kafka import KafkaAdminClient, KafkaProducer

from replay_engine.log import open_log
from replay_engine.settings import Settings


@pytest.fixture
def settings(kafka):
    return Settings(log=f"kafka://{kafka}")


@pytest.fixture
def log(settings):
    with open_log(settings) as log:
        yield log


@pytest.fixture(scope="session")
def admin(kafka):
    with KafkaAdminClient(bootstrap_servers=kafka) as admin:
        yield admin


@pytest.fixture(scope="session")
def stranger(kafka):
    """Sends a record as another program would."""
    with KafkaProducer(bootstrap_servers=kafka) as producer:
        yield lambda topic, value, **more: producer.send(topic, value, **more).get(30)


@pytest.fixture
def make_topic(admin, topic):
    """Creates the test's topic as an administrator would."""

    def make(configs):
        admin.create_topics({topic: {"configs": configs}}, wait_for_metadata=True)

    return make
