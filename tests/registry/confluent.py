"""Writes and reads records with Confluent's own serializers, in the schemas of the folder beside this file.

usage: confluent.py write|read BROKERS REGISTRY

Each line of input is a JSON object with `topic`, `language` (avro, protobuf or json), and for Protobuf the `message`
of the values. Keys are customers, and values are orders.

write   also takes `key`, `value` and `in_header`, and registers what it needs.
read    prints the `key` and the `value` of the topic's next record.

Avro's decimals are {"$decimal": "1.50"} and its bytes {"$hex": "00ff"}. Protobuf is in its own JSON.
"""

import functools
import json
import sys
import tempfile
from decimal import Decimal
from importlib.resources import files
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from grpc_tools import protoc

SCHEMAS = Path(__file__).parent / "schemas"
PATIENCE_SECONDS = 300
REFERENCES = {"order": "customer", "customer": "country"}
# The default strategy first asks for a topic's associations, which only Confluent's own registry has.
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
IN_HEADER = {"schema.id.serializer": header_schema_id_serializer, "auto.register.schemas": False}


@functools.cache
def compiled_messages():
    with tempfile.NamedTemporaryFile() as out:
        folders = [f"-I{SCHEMAS}", f"-I{files('grpc_tools') / '_proto'}"]
        if protoc.main(["protoc", *folders, "--include_imports", f"-o{out.name}", "shop/order.proto"]) != 0:
            sys.exit("protoc failed")
        descriptors = descriptor_pb2.FileDescriptorSet.FromString(out.read())
    pool = descriptor_pool.DescriptorPool()
    for file in descriptors.file:
        pool.Add(file)
    return pool


def message_class(name):
    return message_factory.GetMessageClass(compiled_messages().FindMessageTypeByName(f"shop.{name}"))


def schema_of(registry, language, stem):
    """Registers the schemas that it refers to."""
    extension = "avsc" if language == "avro" else "json"
    references = []
    if other := REFERENCES.get(stem):
        subject = f"{other}.{extension}"
        registry.register_schema(subject, schema_of(registry, language, other))
        references.append(SchemaReference(f"shop.{other.title()}" if language == "avro" else subject, subject, 1))
    return Schema((SCHEMAS / f"{stem}.{extension}").read_text(), language.upper(), references)


def serialize(registry, line, name, data, context):
    prefixed = serialize_with(BY_TOPIC, registry, line, name, data, context)
    if not line.get("in_header"):
        return prefixed
    # srfake gives a schema's GUID when it is looked up, and not when it is registered.
    registry.clear_caches()
    return serialize_with(BY_TOPIC | IN_HEADER, registry, line, name, data, context)


def serialize_with(settings, registry, line, name, data, context):
    if line["language"] == "protobuf":
        message = None if data is None else json_format.ParseDict(data, message_class(name)())
        return ProtobufSerializer(message_class(name), registry, settings)(message, context)
    schema = schema_of(registry, line["language"], name.lower())
    if line["language"] == "avro":
        return AvroSerializer(registry, schema, conf=settings)(data, context)
    return JSONSerializer(schema, registry, conf=settings)(data, context)


def deserialize(registry, line, name, data, context):
    if line["language"] == "protobuf":
        message = ProtobufDeserializer(message_class(name), BY_TOPIC, registry)(data, context)
        return None if message is None else json_format.MessageToDict(message, preserving_proto_field_name=True)
    if line["language"] == "avro":
        return AvroDeserializer(registry, conf=BY_TOPIC)(data, context)
    return JSONDeserializer(None, schema_registry_client=registry, conf=BY_TOPIC)(data, context)


def parts(line):
    return [(MessageField.KEY, "Customer"), (MessageField.VALUE, line.get("message", "Order"))]


def write(brokers, registry, lines):
    failures = []
    producer = Producer({"bootstrap.servers": brokers, "on_delivery": lambda error, _: failures.append(error)})
    for line in lines:
        headers = []
        key, value = (
            serialize(registry, line, name, line[field.value], SerializationContext(line["topic"], field, headers))
            for field, name in parts(line)
        )
        producer.produce(line["topic"], value, key, partition=0, headers=headers)
    if producer.flush(PATIENCE_SECONDS) or any(failures):
        sys.exit(f"not every record was written: {failures}")


def read(brokers, registry, lines):
    consumer = Consumer(
        {"bootstrap.servers": brokers, "group.id": "unused", "enable.auto.commit": False, "fetch.wait.max.ms": 10}
    )
    topics = {line["topic"]: [] for line in lines}
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING) for topic in topics])
    for line in lines:
        while not topics[line["topic"]]:
            record = consumer.poll(PATIENCE_SECONDS)
            if record is None or record.error():
                sys.exit(f"no record of {line['topic']}: {record and record.error()}")
            topics[record.topic()].append(record)
        record = topics[line["topic"]].pop(0)
        decoded = {}
        for (field, name), data in zip(parts(line), [record.key(), record.value()], strict=True):
            context = SerializationContext(line["topic"], field, record.headers())
            decoded[field.value] = deserialize(registry, line, name, data, context)
        print(json.dumps(decoded, default=tagged))
    consumer.close()


def tagged(value):
    return {"$decimal": str(value)} if isinstance(value, Decimal) else {"$hex": value.hex()}


def untagged(value):
    if "$decimal" in value:
        return Decimal(value["$decimal"])
    return bytes.fromhex(value["$hex"]) if "$hex" in value else value


def main():
    command, brokers, url = sys.argv[1:]
    lines = [json.loads(line, object_hook=untagged) for line in sys.stdin]
    {"write": write, "read": read}[command](brokers, SchemaRegistryClient({"url": url}), lines)


if __name__ == "__main__":
    main()
