# The library's sources that need OpenCV, LMDB, LevelDB or HDF5: no others see their headers. Where a
# library is turned off, a stand-in takes their place, and names the option to whoever asks for them.

set(needs_OPENCV
    data/augment/window_warp.cpp
    data/decode/matrix_sample.cpp
    data/source/image_list_source.cpp
    data/source/window_source.cpp
    format/image/datum.cpp
    format/image/image.cpp
    format/image/image_bmp.cpp
    format/image/image_jpeg.cpp
    format/image/image_png.cpp
    format/image/image_pnm.cpp
    format/image/image_tiff.cpp
    format/image/image_webp.cpp
    format/image/jpeg_huffman.cpp)
set(without_OPENCV data/source/images_absent.cpp format/image/absent.cpp)

set(needs_LMDB format/database/db_lmdb.cpp)
set(without_LMDB format/database/lmdb_absent.cpp)

set(needs_LEVELDB format/database/db_leveldb.cpp)
set(without_LEVELDB format/database/leveldb_absent.cpp)

set(needs_HDF5
    data/source/hdf5_rows.cpp
    data/source/hdf5_shapes.cpp
    format/hdf5/hdf5.cpp
    format/hdf5/hdf5_appender.cpp
    format/hdf5/hdf5_file.cpp
    format/hdf5/hdf5_weights.cpp
    layers/data/hdf5_data.cpp
    layers/data/hdf5_output.cpp
    train/snapshot/hdf5_state.cpp)
set(without_HDF5 format/hdf5/absent.cpp layers/data/hdf5_absent.cpp
                 train/snapshot/hdf5_state_absent.cpp)

# Takes those sources out of the list `all`, and sets `chosen` to what this build compiles for them.
function(caffe_split_formats all chosen)
  set(result "")
  foreach(library OPENCV LMDB LEVELDB HDF5)
    list(TRANSFORM needs_${library} PREPEND "${PROJECT_SOURCE_DIR}/src/caffe/")
    list(TRANSFORM without_${library} PREPEND "${PROJECT_SOURCE_DIR}/src/caffe/")
    list(REMOVE_ITEM ${all} ${needs_${library}} ${without_${library}})
    if(USE_${library})
      list(APPEND result ${needs_${library}})
    else()
      list(APPEND result ${without_${library}})
    endif()
  endforeach()
  set(${all} ${${all}} PARENT_SCOPE)
  set(${chosen} ${result} PARENT_SCOPE)
endfunction()
