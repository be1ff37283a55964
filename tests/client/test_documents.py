"""The client says nothing that the published schema does not know."""

import inspect
from dataclasses import fields
from pathlib import Path
from typing import Literal, get_args, get_origin

import graphql
import pytest

from runroster_client import Client, NewTask, NewWorker, documents, records
from runroster_client.shapes import camel_case

SCHEMA = graphql.build_schema((Path(__file__).parents[2] / "docs/schema.graphql").read_text())
DOCUMENTS = {name: value for name, value in vars(documents).items() if name.isupper() and name[0] != "_"}
MUTATIONS = {name: value for name, value in DOCUMENTS.items() if isinstance(value, documents.Mutation)}
REPAIRS = {"assignLegacySession", "dismissAnomaly", "deleteSession"}
# deleteRun has no use for its input's requestId, and ifPausedBy is an argument beside resumeRun's input.
DIFFERENCES = {"DELETE_RUN": {"requestId"}, "RESUME_RUN": {"ifPausedBy"}}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_each_document_is_valid(name):
    document = getattr(DOCUMENTS[name], "document", DOCUMENTS[name])
    assert graphql.validate(SCHEMA, graphql.parse(document)) == []


def test_every_mutation_but_the_repairs_has_a_method():
    assert {mutation.name for mutation in MUTATIONS.values()} == SCHEMA.mutation_type.fields.keys() - REPAIRS


@pytest.mark.parametrize("name", MUTATIONS)
def test_a_methods_parameters_are_its_inputs_fields(name):
    parameters = set(map(camel_case, inspect.signature(getattr(Client, name.lower())).parameters)) - {"self"}
    input_fields = SCHEMA.type_map[MUTATIONS[name].input_type].fields.keys() - {"asTurn"}
    assert parameters ^ input_fields == DIFFERENCES.get(name, set())


@pytest.mark.parametrize(("record", "name"), [(NewWorker, "WorkerInput"), (NewTask, "TaskInput")])
def test_an_input_record_has_its_inputs_fields(record, name):
    assert {camel_case(field.name) for field in fields(record)} == SCHEMA.type_map[name].fields.keys()


@pytest.mark.parametrize(
    "name", [name for name, value in vars(records).items() if get_origin(value) is Literal]
)
def test_a_literal_has_its_enums_values(name):
    assert set(get_args(getattr(records, name))) == SCHEMA.type_map[name].values.keys()
