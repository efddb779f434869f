// The large, unchanging headers that nearly every file of the API includes.
#pragma once

#include <gflags/gflags.h>
#include <glog/logging.h>

#include <algorithm>
#include <boost/make_shared.hpp>
#include <boost/shared_ptr.hpp>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <span>
#include <sstream>
#include <string>
#include <vector>

#include "caffe/config.hpp"
#include "caffe/proto/caffe.pb.h"

#ifndef CPU_ONLY
#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <curand.h>
#endif
