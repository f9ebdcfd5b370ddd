#include "workload.h"

#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace pullback::bench {
namespace {

using Json = nlohmann::json;

Dims to_dims(const Json& json) {
  if (json.is_number()) return {json.get<std::int64_t>()};
  return json.get<std::vector<std::int64_t>>();
}

DType dtype_named(const std::string& text) {
  for (const DType dtype : kAllDTypes) {
    if (is_float(dtype) && name(dtype) == text) return dtype;
  }
  throw std::invalid_argument("a workload's dtype must be a float type, got " + text);
}

void read_attributes(const Json& attrs, Workload& workload) {
  const Json p = attrs.value("p", Json(2));
  workload.p = p.is_string() ? std::stod(p.get<std::string>()) : p.get<double>();
  if (attrs.contains("axis")) workload.axes = to_dims(attrs["axis"]);
  workload.k = attrs.value("k", 1);
  workload.diagonal = attrs.value("diagonal", 0);
  if (!attrs.contains("functors")) return;
  const Json& functors = attrs["functors"];
  workload.fused = FusedOptions{
      .functors = functors.is_string()
                      ? Functors(functors.get<std::string>())
                      : Functors(functors[0].get<std::string>(), functors[1].get<std::string>()),
      .scale = attrs.value("scale", 1.0)};
}

}  // namespace

std::vector<Workload> read_workloads(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::invalid_argument("cannot read " + path);

  std::vector<Workload> workloads;
  for (const Json& entry : Json::parse(file)) {
    Workload workload;
    workload.op = entry.at("op");
    read_attributes(entry.value("attrs", Json::object()), workload);
    const Json orders = entry.value("orders", Json::array());
    for (const std::string size : {"small", "large"}) {
      if (!entry.contains(size)) continue;
      workload.operands.clear();
      for (const Json& shape : entry[size]) {
        const std::size_t i = workload.operands.size();
        workload.operands.push_back(
            {to_dims(shape), i < orders.size() ? to_dims(orders[i]) : Dims()});
      }
      for (const std::string dtype : entry.value("dtypes", Json::array({"float32", "bfloat16"}))) {
        workload.name = entry.at("name").get<std::string>().append("/" + size).append("/" + dtype);
        workload.dtype = dtype_named(dtype);
        workloads.push_back(workload);
      }
    }
  }
  return workloads;
}

}  // namespace pullback::bench
