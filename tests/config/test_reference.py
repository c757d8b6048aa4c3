from runyard.config.reference import reference_tables
from runyard.config.schema import keys


def test_every_key_is_described_on_the_page():
    page = reference_tables()
    for key in keys():
        assert key.field.description
        assert not {"\n", "|"} & set(key.field.description)
        assert key.field.description in page


def test_a_row_gives_type_and_default_under_its_table():
    sections = {section.split("\n")[0]: section for section in reference_tables().split("## ")}
    assert "| `keep_days` | whole number, from 1 up to 36,500 | `90` |" in sections["`[store]`"]
    assert "| `slots` | whole number, from 1 up to 10,000 | required |" in sections["`[host.lanes.NAME]`"]
