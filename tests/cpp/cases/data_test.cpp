// The cases in tests/data.
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "support/check.h"

namespace pullback::test {
namespace {

using Json = nlohmann::json;

std::ifstream open_data(const std::string& file) {
  std::ifstream stream(PULLBACK_TEST_DATA "/" + file);
  if (!stream) throw std::runtime_error("cannot read " + file);
  return stream;
}

double to_number(const Json& json) {
  return json.is_string() ? std::stod(json.get<std::string>()) : json.get<double>();
}

Dims to_dims(const Json& json) {
  if (json.is_number()) return {json.get<Index>()};
  return json.get<std::vector<Index>>();
}

Array to_array(const Json& json, DType dtype) {
  Array array =
      Array::filled(dtype, to_dims(json["shape"]), to_number(json.value("fill", Json(0))));
  Index next = 0;
  for (const Json& value : json.value("values", Json::array())) array.set(next++, to_number(value));
  for (const Json& at : json.value("at", Json::array())) array.set(at[0], to_number(at[1]));
  return array;
}

std::string to_formula(const std::string& outer, const std::string& inner) {
  const bool binary_first = outer == "add" || outer == "mul";
  const std::string op = (binary_first ? outer : inner) == "add" ? " + " : " * ";
  std::string activation = binary_first ? inner : outer;
  if (activation == "gelu") activation = "gelu_tanh";
  return binary_first ? "x" + op + activation + "(y)" : activation + "(x" + op + "y)";
}

Attributes to_attributes(const Json& json) {
  Attributes attributes;
  for (const auto& item : json.items()) {
    const std::string& key = item.key();
    const Json& value = item.value();
    if (key == "axis" || key == "shape") {
      if (!value.is_null()) attributes[key] = to_dims(value);
    } else if (key == "p" || key == "scale") {
      attributes[key] = to_number(value);
    } else if (key == "diagonal" || key == "keepdim") {
      attributes[key] = Scalar(value.is_boolean() ? value.get<bool>() : value.get<Index>());
    } else if (key == "functors") {
      attributes[key] = to_formula(value[0], value[1]);
    }
  }
  return attributes;
}

std::vector<Json> hard_cases() {
  std::vector<Json> cases;
  std::ifstream file = open_data("hard_cases.jsonl");
  for (std::string line; std::getline(file, line);) cases.push_back(Json::parse(line));
  return cases;
}

/// Runs a hard case and its backward against the reference. Returns the result and the gradients.
std::vector<Array> check_hard_case(const Json& json, DType dtype, Layout layout) {
  Call call{json["op"], {}, to_attributes(json["attrs"])};
  for (const Json& input : json["inputs"]) call.inputs.push_back(to_array(input, dtype));
  const std::vector<Array> results = check(call, everything(layout));
  if (results.empty()) return {};
  const Array grad = json.contains("grad") ? to_array(json["grad"], dtype)
                                           : Array::filled(dtype, results[0].shape(), 1);
  std::vector<Array> outputs = check(backward_of(call, grad, results), everything(layout));
  outputs.insert(outputs.begin(), results[0]);
  return outputs;
}

void expect_recorded(const Array& actual, const Json& recorded, double rtol) {
  const Array expected = to_array(recorded, actual.dtype());
  ASSERT_EQ(to_string(actual.shape()), to_string(expected.shape()));
  for (Index i = 0; i < actual.size(); ++i) {
    const Real a = actual[i];
    const Real e = expected[i];
    const bool close = std::isfinite(e) && std::abs(a - e) <= rtol * std::abs(e);
    const bool negligible = a == 0 && std::abs(e) < 1e-35;
    ASSERT_TRUE(a == e || close || negligible || (std::isnan(a) && std::isnan(e)))
        << "element " << i << " is " << a << ", not " << e;
  }
}

TEST(HardCases, GiveTheRecordedValues) {
  const std::vector<Json> cases = hard_cases();
  ASSERT_FALSE(cases.empty());
  for (const Json& json : cases) {
    SCOPED_TRACE(json["name"].get<std::string>());
    for (const DType dtype : kFloats) {
      if (name(dtype) != json["dtype"].get<std::string>()) continue;
      const std::vector<Array> outputs = check_hard_case(json, dtype, Layout::Dense);
      if (outputs.empty()) continue;
      expect_recorded(outputs[0], json["result"], json["rtol"]);
      std::size_t next = 1;
      for (const Json& grad : json.value("grads", Json::array())) {
        expect_recorded(outputs.at(next++), grad, json["rtol"]);
      }
    }
  }
}

TEST(HardCases, HoldInOtherDtypesAndLayouts) {
  Random random;
  for (const Json& json : hard_cases()) {
    SCOPED_TRACE(json["name"].get<std::string>());
    for (const DType dtype : kFloats) {
      if (takes_step(random)) check_hard_case(json, dtype, random.pick(kLayouts));
    }
  }
}

/// Calls `trial(entry, x, y)` for each entry of one op's list, in each float dtype.
void for_paddle_shapes(const char* op,
                       const std::function<void(const Json&, const Array&, const Array&)>& trial) {
  Random random;
  const Json entries = Json::parse(open_data("paddle_shapes.json")).at(op);
  for (const Json& entry : entries) {
    for (const DType dtype : kFloats) {
      const Array x = random.values(dtype, to_dims(entry["x"]));
      const Array y = entry.contains("y") ? random.values(dtype, to_dims(entry["y"])) : Array();
      if (takes_step(random)) trial(entry, x, y);
    }
  }
}

TEST(PaddleShapes, Fused) {
  Random random;
  for_paddle_shapes("fused", [&](const Json& entry, const Array& x, const Array& y) {
    for (const std::string& formula : formulas()) {
      for (Call call : {fused_call(formula, x, y), fused_call(formula, y, x)}) {
        call.attributes["axis"] = Scalar(entry["axis"].get<Index>());
        sweep(call, random);
      }
    }
  });
}

TEST(PaddleShapes, Swiglu) {
  for_paddle_shapes("swiglu", [](const Json& /*entry*/, const Array& x, const Array& y) {
    check_with_backward({"swiglu", {x, y}});
  });
}

TEST(PaddleShapes, Reductions) {
  for (const char* op : {"p_norm", "dist", "sum"}) {
    for_paddle_shapes(op, [&](const Json& entry, const Array& x, const Array& y) {
      check_with_backward({op, {x, y}, to_attributes(entry)});
    });
  }
}

TEST(PaddleShapes, Triangles) {
  for_paddle_shapes("triangle", [](const Json& entry, const Array& x, const Array& /*y*/) {
    for (const Index diagonal : to_dims(entry["diagonals"])) {
      check_with_backward({"tril", {x}, {{"diagonal", Scalar(diagonal)}}});
      check_with_backward({"triu", {x}, {{"diagonal", Scalar(diagonal)}}});
    }
  });
}

TEST(PaddleShapes, Broadcasts) {
  for (const char* op : {"expand", "expand_as", "subtract"}) {
    for_paddle_shapes(op, [&](const Json& entry, const Array& x, const Array& y) {
      check_with_backward({op, {x, y}, to_attributes(entry)});
    });
  }
}

TEST(PaddleShapes, DocumentedValues) {
  const Array pair(DType::Float32, {2}, {1, 2});
  EXPECT_NEAR(run({"swiglu", {pair}}).at(0)[0], 1.46211720, 1e-6);
  EXPECT_NEAR(run({"swiglu", {pair, pair}}).at(0)[0], 0.73105860, 1e-6);
  EXPECT_NEAR(run({"swiglu", {pair, pair}}).at(0)[1], 3.52318811, 1e-6);

  const std::vector<Array> operands{{DType::Float32, {2, 2}, {3, 3, 3, 3}},
                                    {DType::Float32, {2, 2}, {3, 3, 3, 1}}};
  for (const auto& [p, value] : {std::pair{0.0, 1}, {2.0, 2}, {kInf, 2}, {-kInf, 0}}) {
    EXPECT_EQ(run({"dist", operands, {{"p", p}}}).at(0)[0], value);
  }
}

}  // namespace
}  // namespace pullback::test
