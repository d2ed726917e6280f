// An owning handle for the descriptors of cuDNN's graph API.
#pragma once

#include <cudnn.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "core/base/check.h"

namespace halftone::detail::cudnn {

inline void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  char detail[512] = {};
  cudnnGetLastErrorString(detail, sizeof(detail));
  fail("conv2d", "cuDNN error {}: {}", cudnnGetErrorString(status), detail);
}

class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    check(cudnnBackendCreateDescriptor(type, &made));
    handle_.reset(made, cudnnBackendDestroyDescriptor);
  }

  cudnnBackendDescriptor_t get() const { return handle_.get(); }

  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const std::vector<T>& values) {
    check(cudnnBackendSetAttribute(get(), name, type, std::ssize(values), values.data()));
    return *this;
  }
  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return set(name, type, std::vector<T>{value});
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const std::vector<int64_t>& values) {
    return set(name, CUDNN_TYPE_INT64, values);
  }
  /// Keeps `part` alive, since cuDNN may hold on to it.
  Descriptor& attach(cudnnBackendAttributeName_t name, const Descriptor& part) {
    parts_.push_back(part);
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, part.get());
  }

  Descriptor& attach(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& parts) {
    std::vector<cudnnBackendDescriptor_t> handles;
    handles.reserve(parts.size());
    for (const Descriptor& part : parts) handles.push_back(parts_.emplace_back(part).get());
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles);
  }

  bool try_finalize() const { return cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }
  Descriptor& finalize() {
    check(cudnnBackendFinalize(get()));
    return *this;
  }

  /// Empty if cuDNN has no answer.
  template <class T>
  std::vector<T> read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t most) const {
    std::vector<T> values(most);
    int64_t count = 0;
    if (cudnnBackendGetAttribute(get(), name, type, most, &count, values.data()) != CUDNN_STATUS_SUCCESS) count = 0;
    values.resize(std::min(count, most));
    return values;
  }
  int64_t read_integer(cudnnBackendAttributeName_t name) const {
    return read<int64_t>(name, CUDNN_TYPE_INT64, 1).at(0);
  }

  std::vector<Descriptor> read_parts(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                     int64_t most) const {
    std::vector<Descriptor> parts;
    std::vector<cudnnBackendDescriptor_t> handles;
    for (int64_t i = 0; i < most; ++i) handles.push_back(parts.emplace_back(type).get());
    int64_t count = 0;
    if (cudnnBackendGetAttribute(get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, &count, handles.data()) !=
        CUDNN_STATUS_SUCCESS) {
      count = 0;
    }
    parts.erase(parts.begin() + std::min(count, most), parts.end());
    for (Descriptor& part : parts) part.parts_.push_back(*this);
    return parts;
  }

 private:
  std::vector<Descriptor> parts_;
  std::shared_ptr<void> handle_;
};

}  // namespace halftone::detail::cudnn
