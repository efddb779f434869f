#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "caffe/base/tensor_desc.hpp"
#include "caffe/device/uploader.hpp"

namespace caffe::core {

/// The contents of a blob, kept in as many formats as its users need.
///
/// The *canonical* copies, one on the host and one on the GPU, are flat arrays in Caffe's order,
/// and are what users get pointers to. They stay put for the life of the Storage. *Native* copies
/// have the dtype and layout that some kernel wants. Reading makes the requested copy valid and
/// leaves the others alone; writing makes it the only valid one. With no valid copy the contents
/// are zeros. GPU work is enqueued on the main stream.
///
/// A Storage belongs to the GPU on which it first gets memory. Its host copy can be asked for with
/// any GPU current. Asking for a GPU copy with another one current throws DeviceError, since the
/// caller's kernels could not use it.
class Storage {
 public:
  /// Is called just before the contents may change, with the Storage's GPU current, and must then
  /// remove itself. It may leave copies on that GPU to the caller.
  class Observer {
   public:
    virtual void BeforeChange(std::vector<ByteCopy>& copies) = 0;

   protected:
    ~Observer() = default;
  };

  /// Up to this size, the host works on contents in less time than it takes to launch a kernel.
  static constexpr size_t kTinyBytes = 4096;

  Storage(size_t bytes, DType dtype) : bytes_(bytes), dtype_(dtype) {}
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  size_t bytes() const { return bytes_; }
  DType dtype() const { return dtype_; }
  /// The GPU that it belongs to, or -1 if it has no GPU memory yet.
  int gpu() const { return gpu_id_; }
  /// Throws DeviceError if it belongs to another GPU than the current one.
  void RequireCurrentGpu() const;
  /// The GPU memory of all its copies.
  size_t gpu_bytes() const;
  /// Changes whenever the contents may have. No two Storages share one.
  uint64_t version() const { return version_; }

  /// The canonical copy, to read, or to read and change.
  const void* Read(Device device);
  void* Modify(Device device);

  /// The copy in the format `desc`, which as a rule is the canonical one if that is plain and of
  /// dtype().
  const void* Read(Device device, const TensorDesc& desc);
  /// The same copy, for a caller that will overwrite all of it.
  void* Write(Device device, const TensorDesc& desc);
  /// Makes a copy valid beside those that already are, for a caller that writes the same values
  /// into it as into the one that it got from Modify or Write.
  void* WriteAlso(Device device, const TensorDesc& desc);

  /// Overwrites the contents on the GPU with plain host memory of any dtype, which has been read on
  /// return. They are written in the format `as`, or else to the canonical copy.
  void Assign(const TensorDesc& desc, const void* values, const TensorDesc& as = {});

  /// Sends small contents from the GPU after the work so far, so that a reader on the host waits
  /// for no later work. AfterPass does this if the host has read the results of the pass before.
  void Prefetch();

  /// The format of a valid native copy on `device`, in any shape with as many elements as `shape`.
  std::optional<TensorDesc> NativeFormat(Device device, const Shape& shape) const;
  /// Like NativeFormat, but only for a copy in exactly this shape that was written and not
  /// converted.
  std::optional<TensorDesc> WrittenFormat(Device device, const Shape& shape) const;
  /// The format for a producer to write so that nothing needs converting: the one in which the
  /// previous contents were read, if all readers agreed and it is not opaque, or else plain.
  TensorDesc PreferredFormat(Device device, const Shape& shape) const;

  bool tiny_on_host() const { return host_.valid && bytes_ <= kTinyBytes; }
  /// Whether `device` has a valid copy, in any format.
  bool held_on(Device device) const;
  /// Whether the contents are known to be zeros.
  bool zero() const;
  /// Sets the contents to zeros, as a rule without touching memory.
  void Zero();

  /// Takes over the contents of another Storage of the same size, preferring its copy on `device`.
  /// With `copies`, a copy on the GPU is added to them, for the caller to make.
  void CopyFrom(Storage& source, Device device, std::vector<ByteCopy>* copies = nullptr);
  /// Exchanges everything with `other`, memory included.
  void Swap(Storage& other);
  /// Makes the caller's memory the canonical copy on `device`, and the only valid one.
  void Adopt(Device device, void* memory);

  /// Tells that a blob no longer has this shape, so that the memory of the native copies in that
  /// shape can serve for other formats. No launch may be under way.
  void RetireShape(const Shape& shape);

  /// Also brings the contents to `device`, since the observer may read them there after a user has
  /// freed the memory that they were adopted from. Deferred contents stay so, and computing them is
  /// no change. Nets that share weights may call these at once.
  void AddObserver(Observer& observer, Device device);
  void RemoveObserver(Observer& observer);
  /// Calls the observers of storages that are about to change, so that one kernel makes all their
  /// copies. Otherwise each change does that for itself.
  static void AnnounceChanges(std::span<Storage* const> storages);

  /// Until the next Write or Zero, every access throws an Error with this message.
  void Discard(std::string reason);
  bool discarded() const { return !discard_reason_.empty(); }
  /// Until the next Write or Zero, the first access calls `compute`, which must do one of those.
  void Defer(std::function<void(Storage&)> compute);
  bool deferred() const { return compute_ != nullptr; }
  /// Computes deferred contents now.
  void Realize();
  /// Whether deferred contents have ever been asked for.
  bool demanded() const { return demanded_; }

  // Caffe's pointers to the device that computes are live: a user may keep one, and read or write
  // through it at any time. Whoever runs kernels calls BeforePass and AfterPass to keep that so.

  /// Notes that a pointer to a canonical copy has gone to a user, for good.
  void Expose(Device device, bool writable);
  /// Like Modify, and on the CPU like Expose while the result lives. It keeps the memory alive too.
  std::shared_ptr<void> Lease(Device device);
  /// Whether a user can write to the copy on `device` at any time, which no Observer would learn.
  bool writable_by_user(Device device) const;
  void BeforePass(Device device);
  void AfterPass(Device device);

 private:
  struct Copy {
    Device device = Device::kCpu;
    TensorDesc desc;  // Absent for a canonical copy.
    Buffer buffer;
    bool valid = false;
    bool read = false;     // Since the last write.
    bool written = false;  // By the last write.
    bool retired = false;  // See RetireShape.
    bool exposed = false;
    bool exposed_writable = false;
  };

  struct Prefetched {
    Buffer pinned;
    Event written;
    uint64_t version = 0;
  };

  const Copy& canonical(Device device) const { return device == Device::kGpu ? gpu_ : host_; }
  void ClaimGpu();
  Copy& AllocateCanonical(Device device);
  Copy& ValidCanonical(Device device);
  /// Fill one canonical copy from the other device, with the Storage's GPU current.
  void TransferToGpu();
  void TransferToHost();
  /// Counts a transfer, and returns whether there have been enough to pay for pinned memory.
  bool TransfersOften();
  Uploader& uploader();
  Copy& Find(Device device, const TensorDesc& desc);
  bool IsCanonical(Device device, const TensorDesc& desc) const;
  bool host_exposed() const { return host_.exposed || leased_; }
  static uint64_t NewVersion();
  void Invalidate();
  void RequireKept();

  size_t bytes_;
  DType dtype_;
  Copy host_{Device::kCpu};
  Copy gpu_{Device::kGpu};
  int gpu_id_ = -1;
  std::vector<Copy> natives_;
  std::vector<Observer*> observers_;
  uint64_t version_ = NewVersion();
  std::string discard_reason_;
  std::function<void(Storage&)> compute_;
  std::unique_ptr<Uploader> uploader_;
  std::unique_ptr<Prefetched> prefetched_;
  int transfers_ = 0;
  /// Whether the host has asked for contents from the GPU since the last pass.
  bool downloaded_ = false;
  bool demanded_ = false;
  bool leased_ = false;
};

}  // namespace caffe::core
