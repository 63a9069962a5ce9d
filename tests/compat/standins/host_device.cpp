// A PrivateUse1 device in host memory. Operators run on the CPU; whatever would wait for a real device is
// counted, is refused during a capture, and is where a kernel's trap comes to light.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/library.h>

#include <cstring>

extern "C" {
bool stand_in_take_trap();

// Shared with host_device.py.
int host_device_syncs, host_device_capturing, host_device_kernel_depth, host_device_stream;

int32_t aoti_torch_get_current_musa_stream(int32_t, void** stream) {
  *stream = reinterpret_cast<void*>(intptr_t{host_device_stream});
  return 0;
}
}

namespace {

using at::Tensor;

constexpr auto kType = c10::DeviceType::PrivateUse1;
const c10::Device kDevice(kType, 0);
const c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

void wait_for_device(const std::string& cause) {
  if (host_device_kernel_depth > 0) return;
  ++host_device_syncs;
  TORCH_CHECK(!host_device_capturing, "host sync during graph capture: ", cause);
  TORCH_CHECK(!stand_in_take_trap(), "a kernel trapped");
}

struct Allocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* memory = c10::alloc_cpu(bytes);
    if (bytes) std::memset(memory, 0xff, bytes);  // NaN or -1, wherever a kernel fails to write
    return {memory, memory, c10::free_cpu, kDevice};
  }
  c10::DeleterFnPtr raw_deleter() const override { return c10::free_cpu; }
  void copy_data(void* to, const void* from, size_t bytes) const override { std::memcpy(to, from, bytes); }
} allocator;
REGISTER_ALLOCATOR(kType, &allocator)

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kType; }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  c10::Device getDevice() const override { return kDevice; }
  c10::Device exchangeDevice(c10::Device) const override { return kDevice; }
  void setDevice(c10::Device) const override {}
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  c10::Stream getStream(c10::Device) const noexcept override { return c10::Stream(c10::Stream::DEFAULT, kDevice); }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
  void synchronizeDevice(c10::DeviceIndex) const override { wait_for_device("synchronize"); }
};
C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

// The CPU's random numbers, so that results can be held against the CPU's for the same seed.
struct Generator final : at::CPUGeneratorImpl {
  Generator() {
    device_ = kDevice;
    key_set_ = kKeys;
  }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  Hooks() { at::RegisterPrivateUse1HooksInterface(this); }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  at::Generator getNewGenerator(c10::DeviceIndex) const override { return at::make_generator<Generator>(); }
} hooks;

Tensor host_alias(const Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  c10::Storage storage({}, tensor.storage().nbytes(), {tensor.storage().mutable_data(), c10::kCPU});
  Tensor alias = at::detail::make_tensor<c10::TensorImpl>(std::move(storage),
                                                          c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype());
  alias.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  return alias;
}

Tensor empty(c10::IntArrayRef sizes, std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
             std::optional<at::Device>, std::optional<bool>, std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &allocator, kKeys, c10::dtype_or_default(dtype), format);
}

Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides, std::optional<at::ScalarType> dtype,
                     std::optional<at::Layout>, std::optional<at::Device>, std::optional<bool>) {
  return at::detail::empty_strided_generic(sizes, strides, &allocator, kKeys, c10::dtype_or_default(dtype));
}

const Tensor& resize(const Tensor& tensor, c10::IntArrayRef sizes, std::optional<at::MemoryFormat>) {
  if (tensor.sizes() == sizes) return tensor;
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  const c10::Storage& storage = tensor.storage();
  const size_t bytes = (tensor.storage_offset() + tensor.numel()) * tensor.itemsize();
  if (bytes > storage.nbytes()) {
    c10::DataPtr larger = allocator.allocate(bytes);
    if (storage.nbytes()) std::memcpy(larger.get(), storage.data(), storage.nbytes());
    storage.set_data_ptr_noswap(std::move(larger));
    storage.set_nbytes(bytes);
  }
  return tensor;
}

Tensor& set_view_of_storage(Tensor& tensor, c10::Storage storage, int64_t offset, c10::IntArrayRef sizes,
                            c10::IntArrayRef strides) {
  c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
  impl->set_storage_keep_dtype(std::move(storage));
  impl->set_storage_offset(offset);
  strides.empty() ? impl->set_sizes_contiguous(sizes) : impl->set_sizes_and_strides(sizes, strides);
  return tensor;
}

Tensor& set_storage(Tensor& tensor, c10::Storage storage) {
  const int64_t size = storage.nbytes() / tensor.itemsize();
  return set_view_of_storage(tensor, storage, 0, {size}, {});
}

Tensor copy(const Tensor& from, const Tensor& to, bool non_blocking) {
  if (from.is_cpu() != to.is_cpu() && !non_blocking) wait_for_device("a blocking copy");
  host_alias(to).copy_(host_alias(from));
  return to;
}

Tensor copy_and_resize(const Tensor& from, const Tensor& to) { return copy(from, to.resize_(from.sizes()), false); }

at::Scalar item(const Tensor& tensor) {
  wait_for_device("item()");
  return host_alias(tensor).item();
}

struct InsideKernel {
  InsideKernel() { ++host_device_kernel_depth; }
  ~InsideKernel() { --host_device_kernel_depth; }
};

void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  if (op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape)) {
    wait_for_device(op.schema().name());
  }
  std::optional<at::Generator> lender, borrower;
  for (auto argument = stack->end() - op.schema().arguments().size(); argument != stack->end(); ++argument) {
    if (argument->isGenerator() && argument->toGenerator().device().type() == kType) {
      lender = argument->toGenerator();
      borrower = at::detail::createCPUGenerator();
      borrower->set_state(lender->get_state());
      *argument = *borrower;
    }
  }
  const InsideKernel inside;
  at::native::cpu_fallback(op, stack);
  if (lender) lender->set_state(borrower->get_state());
}

}  // namespace

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<run_on_cpu>());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("resize_", resize);
  library.impl("set_.source_Storage", set_storage);
  library.impl("set_.source_Storage_storage_offset", set_view_of_storage);
  library.impl("_copy_from", copy);
  library.impl("_copy_from_and_resize", copy_and_resize);
  library.impl("_local_scalar_dense", item);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("unfold", at::native::unfold);
}
