// What passes between the compiler and its worker. A message is a header in CBOR and then some blobs, each after its
// size.
//
// A request has `sessions`, whose models are its first blobs, and perhaps `inputs`, the rest, for the last session.
// Each line of the log comes back as `log`, and then either `failure`, or `outputs` with a blob for each.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "runtime/ort/session.h"

namespace hexane::ort {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Plugin, name, library, settings)
}  // namespace hexane::ort

namespace hexane::qnn {

struct Message {
  nlohmann::json header;
  std::vector<std::vector<uint8_t>> blobs;
};

// A stream has `write` and `read`, which return false once the other side has gone.
bool send_message(auto& stream, const nlohmann::json& header, std::vector<Bytes> blobs = {}) {
  const std::vector<uint8_t> encoded = nlohmann::json::to_cbor(header);
  blobs.insert(blobs.begin(), encoded);
  const auto write_size = [&](uint64_t size) { return stream.write(bytes_of(std::array{size})); };
  return write_size(blobs.size()) &&
         std::ranges::all_of(blobs, [&](Bytes blob) { return write_size(blob.size()) && stream.write(blob); });
}

std::optional<Message> receive_message(auto& stream) {
  uint64_t size = 0;
  const auto read_size = [&] { return stream.read({reinterpret_cast<uint8_t*>(&size), sizeof size}); };
  if (!read_size()) return std::nullopt;
  std::vector<std::vector<uint8_t>> blobs(size);
  for (std::vector<uint8_t>& blob : blobs) {
    if (!read_size()) return std::nullopt;
    blob.resize(size);
    if (!stream.read(blob)) return std::nullopt;
  }
  nlohmann::json header = nlohmann::json::from_cbor(blobs.at(0));
  blobs.erase(blobs.begin());
  return Message{std::move(header), std::move(blobs)};
}

// Adds the tensors' bytes to the blobs, and returns their types and shapes.
inline nlohmann::json pack_tensors(std::span<const Tensor> tensors, std::vector<Bytes>& blobs) {
  nlohmann::json specs = nlohmann::json::array();
  for (const Tensor& tensor : tensors) {
    specs.push_back({{"type", tensor.type()}, {"shape", tensor.shape()}});
    blobs.push_back(tensor.bytes());
  }
  return specs;
}

// The tensors whose bytes are the message's last blobs.
inline std::vector<TensorView> unpack_tensors(const nlohmann::json& specs, const Message& message) {
  std::vector<TensorView> tensors;
  for (size_t blob = message.blobs.size() - specs.size(); const nlohmann::json& spec : specs)
    tensors.emplace_back(spec.at("type").get<DataType>(), spec.at("shape").get<Shape>(), message.blobs.at(blob++));
  return tensors;
}

}  // namespace hexane::qnn
