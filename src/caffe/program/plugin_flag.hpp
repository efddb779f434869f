// Including this in one source gives a tool the flag --plugin. The library cannot define it, since
// gflags would then end any program that has a flag of that name itself.
#pragma once

#include <gflags/gflags.h>

#include "caffe/program/program.hpp"

DEFINE_string(plugin, "", "A plugin to load. Give it again, or use commas, for several.");
// Gflags keeps only the last value, but shows each one to the validator.
DEFINE_validator(plugin, &caffe::NotePluginFlag);
