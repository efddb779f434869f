#include "caffe/format/hdf5/hdf5_file.hpp"

#include <sys/file.h>

#include <atomic>

#include "caffe/base/open_file.hpp"
#include "caffe/base/shape.hpp"
#include "caffe/base/suggest.hpp"
#include "caffe/base/text.hpp"
#include "caffe/error.hpp"
#include "caffe/format/file/file.hpp"

namespace caffe::core {
namespace {

/// Ends the names of files that are being built in memory. HDF5 would read a file of the real name.
constexpr std::string_view kInMemory = "/(in memory) ";

std::recursive_mutex& Hdf5Mutex() {
  static auto& mutex = *new std::recursive_mutex;  // Never destroyed: a static may hold a file.
  return mutex;
}

/// The innermost cause of the last failure. Any other call to HDF5 erases it.
std::string LastHdf5Cause() {
  std::string cause;
  const auto take_first = [](unsigned depth, const H5E_error2_t* error, void* out) -> herr_t {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(out) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, take_first, &cause);
  return cause.empty() ? cause : " (" + cause + ")";
}

template <typename Getter>
std::string Hdf5Name(Getter get, hid_t id) {
  std::string name(std::max<ssize_t>(get(id, nullptr, 0), 0), '\0');
  get(id, name.data(), name.size() + 1);
  return name;
}

template <typename T>
hid_t NativeHdf5Type() {
  if constexpr (std::is_same_v<T, float>) return H5T_NATIVE_FLOAT;
  if constexpr (std::is_same_v<T, double>) return H5T_NATIVE_DOUBLE;
  if constexpr (std::is_same_v<T, int>) return H5T_NATIVE_INT;
  return H5T_NATIVE_UINT64;
}

}  // namespace

Hdf5Scope::Hdf5Scope() : lock_(Hdf5Mutex()) {
  H5Eget_auto2(H5E_DEFAULT, &printer_, &printer_data_);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

Hdf5Scope::~Hdf5Scope() { H5Eset_auto2(H5E_DEFAULT, printer_, printer_data_); }

Hdf5Id::~Hdf5Id() {
  if (id_ < 0) return;
  const Hdf5Scope scope;
  H5Idec_ref(id_);
}

void FailInHdf5(hid_t parent, const std::string& name, const std::string& how) {
  const Hdf5Scope scope;
  std::string file = Hdf5Name(H5Fget_name, parent);
  file = file.empty() ? "an HDF5 file that is not open" : file.substr(0, file.rfind(kInMemory));
  const std::string group = Hdf5Name(H5Iget_name, parent);
  const bool from_root = group.size() <= 1 || name.starts_with('/');
  throw FileError(file, ": \"", from_root ? "" : group + "/", name, "\" ", how);
}

hid_t CheckHdf5(hid_t result, hid_t parent, const std::string& name, const char* participle) {
  if (result < 0) FailInHdf5(parent, name, Text("cannot be ", participle, LastHdf5Cause()));
  return result;
}

bool IsHdf5File(const std::string& path) {
  // The signature may follow a user's block, which only the library knows how to skip.
  if (ReadFile(path, 4) == "\x89HDF") return true;
  const Hdf5Scope scope;
  return H5Fis_hdf5(path.c_str()) > 0;
}

void CheckHdf5File(const std::string& path) { OpenHdf5File(path); }

void RequireHdf5(const std::string&) {}

/// The errno of taking a shared lock on the file, or 0.
static int LockFailure(const std::string& path) {
  const OpenFile file(path, O_RDONLY);
  return flock(file.fd(), LOCK_SH | LOCK_NB) == 0 ? 0 : errno;
}

Hdf5Id OpenHdf5File(const std::string& path, unsigned flags) {
  if (!IsHdf5File(path)) {
    constexpr size_t kHeadSize = 512;
    const std::string what = DescribeWrongFileType(ReadFile(path, kHeadSize));
    throw FileError(path, ' ', what.empty() ? "is not an HDF5 file" : what);
  }
  const Hdf5Scope scope;
  const int lock_failure = LockFailure(path);
  const bool locked = lock_failure == EWOULDBLOCK;
  const Hdf5Id access(H5Pcreate(H5P_FILE_ACCESS));
  // Some network file systems have no locks, and HDF5 would give up on them.
  if (lock_failure != 0 && !locked) H5Pset_file_locking(access, false, true);
  const hid_t file = H5Fopen(path.c_str(), flags, access);
  if (file >= 0) return Hdf5Id(file);
  throw FileError(
      path, locked ? " is locked; is a program still writing it?" : " is truncated or damaged",
      LastHdf5Cause());
}

std::string BuildHdf5File(const std::string& path, const std::function<void(hid_t file)>& fill) {
  static std::atomic<unsigned> serial;
  constexpr size_t kGrowth = size_t{4} << 20;
  const Hdf5Scope scope;
  const Hdf5Id access(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_fapl_core(access, kGrowth, /*backing_store=*/false);
  const std::string name = Text(path, kInMemory, serial++);
  const Hdf5Id file(H5Fcreate(name.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access));
  if (file < 0) throw FileError("cannot write ", path, LastHdf5Cause());
  fill(file);
  const ssize_t size =
      H5Fflush(file, H5F_SCOPE_LOCAL) < 0 ? -1 : H5Fget_file_image(file, nullptr, 0);
  std::string image(std::max<ssize_t>(size, 0), '\0');
  if (size <= 0 || H5Fget_file_image(file, image.data(), size) != size) {
    throw FileError("cannot write ", path, LastHdf5Cause());
  }
  return image;
}

void WriteHdf5File(const std::string& path, const std::function<void(hid_t file)>& fill) {
  // HDF5 does not recover from a failed write, so it never gets to see the disk.
  WriteFile(path, BuildHdf5File(path, fill));
}

bool HasHdf5Link(hid_t parent, const std::string& name) {
  const Hdf5Scope scope;
  return H5Lexists(parent, name.c_str(), H5P_DEFAULT) > 0;
}

std::vector<std::string> Hdf5Members(hid_t group) {
  const Hdf5Scope scope;
  std::vector<std::string> names;
  const auto add = [](hid_t, const char* name, const H5L_info_t*, void* out) -> herr_t {
    static_cast<std::vector<std::string>*>(out)->emplace_back(name);
    return 0;
  };
  CheckHdf5(H5Literate(group, H5_INDEX_NAME, H5_ITER_INC, nullptr, add, &names), group, ".",
            "listed");
  return names;
}

Hdf5Id OpenHdf5Member(hid_t parent, const std::string& name) {
  const Hdf5Scope scope;
  if (!HasHdf5Link(parent, name)) {
    constexpr size_t kMostListed = 8;
    const std::vector<std::string> members = Hdf5Members(parent);
    FailInHdf5(
        parent, name,
        Text("is missing; found ", members.empty() ? "nothing" : QuotedList(members, kMostListed),
             Suggestion(name, members)));
  }
  return Hdf5Id(CheckHdf5(H5Oopen(parent, name.c_str(), H5P_DEFAULT), parent, name, "opened"));
}

Hdf5Id OpenHdf5Group(hid_t parent, const std::string& name) {
  const Hdf5Scope scope;
  Hdf5Id group = OpenHdf5Member(parent, name);
  if (H5Iget_type(group) != H5I_GROUP) FailInHdf5(parent, name, "is not a group");
  return group;
}

Hdf5Id OpenHdf5Dataset(hid_t parent, const std::string& name) {
  const Hdf5Scope scope;
  Hdf5Id dataset = OpenHdf5Member(parent, name);
  if (H5Iget_type(dataset) != H5I_DATASET) FailInHdf5(parent, name, "is not a dataset");
  return dataset;
}

Hdf5Id CreateHdf5Group(hid_t parent, const std::string& name) {
  const Hdf5Scope scope;
  if (HasHdf5Link(parent, name)) return OpenHdf5Group(parent, name);
  const Hdf5Id links(H5Pcreate(H5P_LINK_CREATE));
  H5Pset_create_intermediate_group(links, 1);
  const hid_t group = H5Gcreate2(parent, name.c_str(), links, H5P_DEFAULT, H5P_DEFAULT);
  return Hdf5Id(CheckHdf5(group, parent, name, "created"));
}

std::vector<int64_t> Hdf5Shape(hid_t parent, const std::string& name) {
  const Hdf5Scope scope;
  const Hdf5Id dataset = OpenHdf5Dataset(parent, name);
  const H5T_class_t kind = H5Tget_class(Hdf5Id(H5Dget_type(dataset)));
  const Hdf5Id space(H5Dget_space(dataset));
  if ((kind != H5T_INTEGER && kind != H5T_FLOAT) || H5Sget_simple_extent_type(space) == H5S_NULL) {
    FailInHdf5(parent, name, "holds neither integers nor floating-point numbers");
  }
  std::vector<hsize_t> sizes(CheckHdf5(H5Sget_simple_extent_ndims(space), parent, name, "read"));
  H5Sget_simple_extent_dims(space, sizes.data(), nullptr);
  return {sizes.begin(), sizes.end()};
}

void RequireStoredValues(hid_t parent, const std::string& name) {
  constexpr double kHarmlessValues = 1 << 26;
  constexpr double kMostValuesPerByte = 1 << 12;  // Beyond any compression.
  const Hdf5Scope scope;
  const Shape shape(Hdf5Shape(parent, name));
  double values = 1;
  // Empty rows cost memory too, when they are shuffled.
  for (const int64_t size : shape.dims())
    values *= static_cast<double>(std::max<uint64_t>(size, 1));
  if (values <= kHarmlessValues) return;
  const Hdf5Id dataset = OpenHdf5Dataset(parent, name);
  const hsize_t bytes = H5Dget_storage_size(dataset);
  const bool in_other_files = H5Pget_layout(Hdf5Id(H5Dget_create_plist(dataset))) == H5D_VIRTUAL;
  constexpr double kMostValues = int64_t{1} << 48;
  if (values <= (in_other_files ? kMostValues : kMostValuesPerByte * static_cast<double>(bytes)))
    return;
  FailInHdf5(parent, name,
             Text("declares the shape ", shape, ", but holds only ", bytes,
                  " bytes; it is too large, or was never written"));
}

template <typename T>
void ReadHdf5Values(hid_t parent, const std::string& name, T* values, size_t count) {
  const Hdf5Scope scope;
  const Hdf5Id dataset = OpenHdf5Dataset(parent, name);
  const hssize_t stored = H5Sget_simple_extent_npoints(Hdf5Id(H5Dget_space(dataset)));
  if (std::cmp_not_equal(stored, count))
    FailInHdf5(parent, name, Text("holds ", stored, " values, not ", count));
  if (count == 0) return;
  CheckHdf5(H5Dread(dataset, NativeHdf5Type<T>(), H5S_ALL, H5S_ALL, H5P_DEFAULT, values), parent,
            name, "read");
}

template <typename T>
void WriteHdf5Values(hid_t parent, const std::string& name, const std::vector<int64_t>& shape,
                     const T* values) {
  const Hdf5Scope scope;
  const std::vector<hsize_t> sizes(shape.begin(), shape.end());
  const Hdf5Id space(H5Screate_simple(static_cast<int>(sizes.size()), sizes.data(), nullptr));
  const Hdf5Id links(H5Pcreate(H5P_LINK_CREATE));
  H5Pset_create_intermediate_group(links, 1);
  const hid_t type = NativeHdf5Type<T>();
  const Hdf5Id dataset(
      CheckHdf5(H5Dcreate2(parent, name.c_str(), type, space, links, H5P_DEFAULT, H5P_DEFAULT),
                parent, name, "created"));
  if (H5Sget_simple_extent_npoints(space) == 0) return;
  CheckHdf5(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values), parent, name,
            "written");
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is the name of a type.
#define CAFFE_HDF5_VALUES(T)                                           \
  template void ReadHdf5Values(hid_t, const std::string&, T*, size_t); \
  template void WriteHdf5Values(hid_t, const std::string&, const std::vector<int64_t>&, const T*)
// NOLINTEND(bugprone-macro-parentheses)
CAFFE_HDF5_VALUES(float);
CAFFE_HDF5_VALUES(double);
CAFFE_HDF5_VALUES(int);
CAFFE_HDF5_VALUES(uint64_t);

}  // namespace caffe::core
