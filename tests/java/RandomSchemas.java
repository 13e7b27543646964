import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;

/** A seeded Avro schema, and a later one as people evolve them. Some changes cannot read every value. */
final class RandomSchemas {
    private static final JsonNodeFactory NODES = JsonNodeFactory.instance;
    private static final List<String> PLAIN = List.of("null", "boolean", "int", "long", "float", "double", "bytes", "string");
    private static final Map<String, List<String>> PROMOTIONS = Map.of(
        "int", List.of("long", "float", "double"), "long", List.of("float", "double"), "float", List.of("double"),
        "string", List.of("bytes"), "bytes", List.of("string"));
    /** Each a type and a value of it. */
    private static final List<String> DEFAULTS = List.of(
        "['long', -7]", "['float', 0.1]", "['bytes', '\\u00ff\\u0000']", "['string', 'é']", "[['null', 'int'], null]",
        "[['double', 'null'], 2]", "[{'type': 'array', 'items': 'boolean'}, [true]]",
        "[{'type': 'map', 'values': 'int'}, {'k': 1}]",
        "[{'type': 'record', 'name': '$', 'fields': [{'name': 'x', 'type': 'int', 'default': 3}]}, {}]");

    private final Random random;
    private final List<String> openRecords = new ArrayList<>();
    private final List<String> finished = new ArrayList<>();
    private final Map<String, String> renamed = new HashMap<>();
    private int names;

    RandomSchemas(Random random) {
        this.random = random;
    }

    JsonNode writer() {
        return record(0);
    }

    private <T> T any(List<T> choices) {
        return choices.get(random.nextInt(choices.size()));
    }

    private boolean oneIn(int times) {
        return random.nextInt(times) == 0;
    }

    private ObjectNode named(String type) {
        return NODES.objectNode().put("type", type).put("name", "shop.T" + names++);
    }

    private JsonNode finish(ObjectNode type) {
        finished.add(type.get("name").asText());
        return type;
    }

    private JsonNode type(int depth) {
        return switch (random.nextInt(depth > 3 ? 7 : 13)) {
            case 0, 1, 2 -> NODES.textNode(any(PLAIN));
            case 3 -> logical();
            case 4 -> finish(named("fixed").put("size", 1 + random.nextInt(4)));
            case 5 -> finish(named("enum").set("symbols", NODES.arrayNode().add("A").add("B").add("C")));
            case 6 -> NODES.textNode(any(finished.isEmpty() ? PLAIN : finished));
            case 7 -> NODES.objectNode().put("type", "array").set("items", oneIn(5) ? recursion() : type(depth + 1));
            case 8 -> NODES.objectNode().put("type", "map").set("values", type(depth + 1));
            case 9 -> record(depth + 1);
            default -> union(depth + 1);
        };
    }

    private JsonNode recursion() {
        return NODES.textNode(any(openRecords));
    }

    private JsonNode logical() {
        return switch (random.nextInt(6)) {
            case 0 -> NODES.objectNode().put("type", "int").put("logicalType", "date");
            case 1 -> NODES.objectNode().put("type", "long").put("logicalType", "timestamp-millis");
            case 2 -> NODES.objectNode().put("type", "long").put("logicalType", "time-micros");
            case 3 -> NODES.objectNode().put("type", "string").put("logicalType", "uuid");
            case 4 -> decimal(NODES.objectNode().put("type", "bytes"));
            default -> finish(decimal(named("fixed").put("size", 20)));
        };
    }

    private ObjectNode decimal(ObjectNode type) {
        return type.put("logicalType", "decimal").put("precision", 45).put("scale", random.nextInt(5));
    }

    private JsonNode record(int depth) {
        ObjectNode record = named("record");
        openRecords.add(record.get("name").asText());
        ArrayNode fields = record.putArray("fields");
        // All records draw on the same few names, so that the branches of a union look alike.
        for (int count = random.nextInt(depth == 0 ? 6 : 3); count >= 0; count--) {
            fields.addObject().put("name", "f" + count).set("type", type(depth));
        }
        openRecords.remove(openRecords.size() - 1);
        return finish(record);
    }

    private JsonNode union(int depth) {
        if (oneIn(8)) {
            return NODES.arrayNode().add("null").add(recursion());
        }
        ArrayNode union = NODES.arrayNode();
        Set<String> labels = new HashSet<>();
        for (int count = 1 + random.nextInt(3); count >= 0; count--) {
            int known = finished.size();
            JsonNode branch = oneIn(3) ? record(depth) : type(depth);
            if (!branch.isArray() && labels.add(label(branch))) {
                union.add(branch);
            } else {
                finished.subList(known, finished.size()).clear();
            }
        }
        return union.isEmpty() ? union.add("null") : union;
    }

    private static String label(JsonNode type) {
        return type.isTextual() ? type.asText() : type.path(type.has("name") ? "name" : "type").asText();
    }

    /** It may be no valid schema, as when the definition of a type has gone with its field. */
    JsonNode evolve(JsonNode type) throws IOException {
        JsonNode later = change(type);
        return !later.isArray() && !label(later).equals("null") && oneIn(12) ? NODES.arrayNode().add("null").add(later) : later;
    }

    JsonNode change(JsonNode type) throws IOException {
        if (type.isTextual()) {
            if (PLAIN.contains(type.asText()) && oneIn(60)) {
                return NODES.textNode(any(PLAIN));
            }
            List<String> wider = PROMOTIONS.get(type.asText());
            return NODES.textNode(wider != null && oneIn(3) ? any(wider) : renamed.getOrDefault(type.asText(), type.asText()));
        }
        if (type.isArray()) {
            List<JsonNode> branches = new ArrayList<>();
            for (JsonNode branch : type) {
                branches.add(change(branch));
            }
            return NODES.arrayNode().addAll(rearranged(branches, 10));
        }
        ObjectNode later = type.deepCopy();
        if (later.has("name") && oneIn(5)) {
            String name = later.get("name").asText();
            renamed.put(name, "other.R" + names++);
            later.put("name", renamed.get(name)).putArray("aliases").add(name);
        }
        return switch (type.get("type").asText()) {
            case "array" -> later.set("items", evolve(type.get("items")));
            case "map" -> later.set("values", evolve(type.get("values")));
            case "record" -> later.set("fields", fields(type.get("fields")));
            case "enum" -> oneIn(2) ? later : symbols(later);
            // A decimal's bytes as a string would be any bytes.
            case "fixed", "bytes" -> later;
            default -> oneIn(2) ? change(type.get("type")) : later;
        };
    }

    private JsonNode symbols(ObjectNode later) {
        later.putArray("symbols").add("D").add("C").add("A");
        return oneIn(4) ? later : later.put("default", "D");
    }

    private ArrayNode fields(JsonNode written) throws IOException {
        List<JsonNode> fields = new ArrayList<>();
        for (JsonNode field : written) {
            ObjectNode later = NODES.objectNode().put("name", field.get("name").asText());
            if (oneIn(5)) {
                later.put("name", "g" + names++).putArray("aliases").add(field.get("name"));
            }
            fields.add(later.set("type", evolve(field.get("type"))));
        }
        while (oneIn(3)) {
            JsonNode added = Lines.parse(any(DEFAULTS).replace("$", "D" + names++).replace('\'', '"'));
            ObjectNode field = NODES.objectNode().put("name", "n" + names++).set("type", added.get(0));
            fields.add(oneIn(40) ? field : field.set("default", added.get(1)));
        }
        return NODES.arrayNode().addAll(rearranged(fields, 4));
    }

    private List<JsonNode> rearranged(List<JsonNode> parts, int dropsOneIn) {
        if (parts.size() > 1 && oneIn(dropsOneIn)) {
            parts.remove(random.nextInt(parts.size()));
        }
        if (oneIn(3)) {
            Collections.shuffle(parts, random);
        }
        return parts;
    }
}
