#pragma once

#include "caffe/common.hpp"
