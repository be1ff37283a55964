"""Random valid documents for any schema."""

import json
import random
from dataclasses import dataclass

from graphql import (
    GraphQLEnumType,
    GraphQLInputObjectType,
    GraphQLList,
    GraphQLNonNull,
    Undefined,
    do_types_overlap,
    get_named_type,
    is_composite_type,
    is_introspection_type,
    is_leaf_type,
    is_required_argument,
    is_required_input_field,
)

SCALARS = {
    "Int": range(5),
    "Float": [0.5, 2.0],
    "Boolean": [True, False],
    "String": ["", "a", "é"],
    "ID": ["1", "x"],
}
# Validation refuses these when they are nested.
INTROSPECTION_LISTS = {"fields", "interfaces", "possibleTypes", "inputFields"}


@dataclass(frozen=True)
class Document:
    text: str
    variables: dict
    switches: tuple
    """The Boolean variables that @skip and @include read. Any values of them are valid."""


def generate(schema, seed, kind="query", *, depth=4, values=None, exclude=()):
    """One operation for a graphql-core schema, the same for the same seed.

    `values` gives the JSON values to choose from, by the name of an argument, an input field or
    a scalar; a field that requires a scalar without values is left out. `exclude` holds fields
    to leave out, as "Type.field".
    """
    return Writer(schema, random.Random(seed), SCALARS | (values or {}), set(exclude)).operation(kind, depth)


class Writer:
    def __init__(self, schema, chance, values, exclude):
        self.schema = schema
        self.chance = chance
        self.values = values
        self.exclude = exclude
        self.definitions = []
        self.variables = {}
        self.switches = []
        self.fragments = []
        self.calls = {}
        self.keys = {}

    def operation(self, kind, depth):
        root = getattr(self.schema, f"{kind}_type")
        if kind == "subscription":
            body = f"{{ {self.field(root, self.chance.choice(self.field_names(root, depth)), depth)} }}"
        else:
            body = self.selection_set(root, depth)
        head = f"({', '.join(self.definitions)})" if self.definitions else ""
        fragments = [f"fragment {name} on {on.name} {text}" for name, on, _, text in self.fragments]
        return Document(
            "\n".join([f"{kind} {head} {body}", *fragments]), self.variables, tuple(self.switches)
        )

    def sometimes(self, probability):
        return self.chance.random() < probability

    def selection_set(self, parent, depth):
        return "{ " + " ".join(self.selection(parent, depth) for _ in range(self.chance.randint(1, 4))) + " }"

    def selection(self, parent, depth):
        names = self.field_names(parent, depth)
        if depth > 0 and self.sometimes(0.2 if names else 0.8):
            return self.fragment(parent, depth)
        if depth > 1 and parent is self.schema.query_type and self.sometimes(0.05):
            names = ["__type", "__schema"]
        name = self.chance.choice(names) if names and self.sometimes(0.9) else "__typename"
        return self.field(parent, name, depth, self.directives())

    def field_names(self, parent, depth):
        return [
            name
            for name, field in getattr(parent, "fields", {}).items()
            if f"{parent.name}.{name}" not in self.exclude
            and (depth > 0 or is_leaf_type(get_named_type(field.type)))
            and not (is_introspection_type(parent) and name in INTROSPECTION_LISTS and depth > 2)
            and all(self.can_give(*item) for item in field.args.items() if is_required_argument(item[1]))
        ]

    def fragment(self, parent, depth):
        conditions = [
            named
            for named in self.schema.type_map.values()
            if is_composite_type(named) and do_types_overlap(self.schema, parent, named)
        ]
        known = [name for name, on, needs, _ in self.fragments if on in conditions and needs <= depth]
        if known and self.sometimes(0.5):
            return f"...{self.chance.choice(known)}{self.directives()}"
        on = self.chance.choice(conditions)
        body = self.selection_set(on, depth - self.sometimes(0.6))
        if self.sometimes(0.5):
            condition = "" if on is parent and self.sometimes(0.5) else f"on {on.name}"
            return f"... {condition}{self.directives()} {body}"
        name = f"F{len(self.fragments)}"
        self.fragments.append((name, on, depth, body))
        return f"...{name}{self.directives()}"

    def field(self, parent, name, depth, directives=""):
        field = self.schema.get_field(parent, name)
        calls = self.calls.setdefault((parent.name, name), [])
        if not calls or self.sometimes(0.5):
            calls.append(name + self.arguments(name, field))
            call = calls[-1]
        else:
            call = self.chance.choice(calls)
        key = self.key(name, (call, str(field.type), self.sometimes(0.2)))
        named = get_named_type(field.type)
        below = "" if is_leaf_type(named) else " " + self.selection_set(named, depth - 1)
        return ("" if key == name else f"{key}: ") + call + directives + below

    def key(self, name, meaning):
        """A key has one meaning in the whole document, so fields that share it can always merge."""
        if meaning not in self.keys:
            self.keys[meaning] = f"k{len(self.keys)}" if meaning[-1] or name in self.keys.values() else name
        return self.keys[meaning]

    def directives(self):
        names = [name for name in ("skip", "include") if self.sometimes(0.1)]
        return "".join(f" @{name}(if: {self.switch()})" for name in names)

    def switch(self):
        if self.sometimes(0.3):
            return self.chance.choice(["true", "false"])
        if not self.switches or self.sometimes(0.4):
            name = f"s{len(self.switches)}"
            self.switches.append(name)
            has_default = self.sometimes(0.3)
            self.definitions.append(f"${name}: Boolean" + (" = true" if has_default else "!"))
            if not has_default or self.sometimes(0.5):
                self.variables[name] = self.sometimes(0.5)
            return f"${name}"
        return "$" + self.chance.choice(self.switches)

    def arguments(self, field_name, field):
        if field_name == "__type":
            return f'(name: "{self.chance.choice([*self.schema.type_map, "Missing"])}")'
        given = [
            f"{name}: {self.literal(self.value(name, argument.type), argument.type, variables=True)}"
            for name, argument in field.args.items()
            if is_required_argument(argument) or (self.can_give(name, argument) and self.sometimes(0.5))
        ]
        return f"({', '.join(given)})" if given else ""

    def can_give(self, name, definition):
        named = get_named_type(definition.type)
        if name in self.values or named.name in self.values or isinstance(named, GraphQLEnumType):
            return True
        return isinstance(named, GraphQLInputObjectType) and all(
            self.can_give(*item) for item in named.fields.items() if is_required_input_field(item[1])
        )

    def value(self, name, kind):
        if isinstance(kind, GraphQLNonNull):
            kind = kind.of_type
        elif self.sometimes(0.15):
            return None
        if isinstance(kind, GraphQLList):
            return [self.value(name, kind.of_type) for _ in range(self.chance.randint(0, 2))]
        if name in self.values or kind.name in self.values:
            return self.chance.choice(self.values.get(name) or self.values[kind.name])
        if isinstance(kind, GraphQLEnumType):
            return self.chance.choice(list(kind.values))
        return {
            key: self.value(key, field.type)
            for key, field in kind.fields.items()
            if is_required_input_field(field) or (self.can_give(key, field) and self.sometimes(0.5))
        }

    def literal(self, value, kind, *, variables):
        if variables and self.sometimes(0.3):
            return self.variable(value, kind)
        kind = kind.of_type if isinstance(kind, GraphQLNonNull) else kind
        if isinstance(value, list):
            item = getattr(kind, "of_type", None)
            inner = variables and item is not None
            return "[" + ", ".join(self.literal(each, item, variables=inner) for each in value) + "]"
        if isinstance(value, dict):
            types = {key: field.type for key, field in getattr(kind, "fields", {}).items()}
            inner = variables and bool(types)
            entries = [f"{key}: {self.literal(value[key], types.get(key), variables=inner)}" for key in value]
            return "{" + ", ".join(entries) + "}"
        return value if value is not None and isinstance(kind, GraphQLEnumType) else json.dumps(value)

    def variable(self, value, kind):
        name = f"v{len(self.definitions)}"
        required = isinstance(kind, GraphQLNonNull)
        if self.sometimes(0.25):
            default = self.literal(value, kind, variables=False)
            self.definitions.append(f"${name}: {kind.of_type if required else kind} = {default}")
            # A default lets a nullable variable stand in a non-null place, where null fails the field.
            value = self.chance.choice([Undefined, Undefined, value, None])
        else:
            self.definitions.append(f"${name}: {kind}")
            value = Undefined if not required and self.sometimes(0.3) else value
        if value is not Undefined:
            self.variables[name] = value
        return f"${name}"
