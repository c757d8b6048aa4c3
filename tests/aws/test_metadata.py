import pytest

from runyard.aws.metadata import Metadata, NoMetadata
from tests.support.instances_metadata import MetadataService


@pytest.fixture
def service(monkeypatch):
    with MetadataService("i-0123456789abcdef0") as running:
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", running.url)
        monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
        yield running


def test_an_instance_learns_its_id_and_hears_the_notice_though_tokens_expire(service):
    metadata = Metadata()
    assert metadata.instance_id() == "i-0123456789abcdef0"
    assert not metadata.is_reclaimed()
    service.tokens.clear()
    service.give_notice()
    assert metadata.is_reclaimed()


def test_a_failing_service_is_neither_a_notice_nor_the_lack_of_one(service):
    service.broken = True
    with pytest.raises(NoMetadata):
        Metadata().is_reclaimed()


def test_a_service_that_is_switched_off_is_not_asked(service, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "True")
    with pytest.raises(NoMetadata):
        Metadata().instance_id()
    assert not service.tokens
