# The library's sources that need OpenCV, LMDB, LevelDB or HDF5: no others see their headers. Where a
# library is turned off, compat/absent_libraries.cpp stands in for them.

set(needs_OPENCV
    data/augment/window_warp.cpp
    data/decode/matrix_sample.cpp
    data/source/annotated_list_source.cpp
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

set(needs_LMDB format/database/db_lmdb.cpp)

set(needs_LEVELDB format/database/db_leveldb.cpp)

set(needs_HDF5
    data/source/hdf5_list.cpp
    format/hdf5/hdf5.cpp
    format/hdf5/hdf5_file.cpp
    format/hdf5/hdf5_weights.cpp
    layers/data/hdf5_data.cpp
    layers/data/hdf5_output.cpp
    train/snapshot/hdf5_state.cpp)

# Takes those sources out of the list `all`, and sets `chosen` to what this build compiles for them.
function(caffe_split_formats all chosen)
  set(result "${PROJECT_SOURCE_DIR}/src/caffe/compat/absent_libraries.cpp")
  list(REMOVE_ITEM ${all} ${result})
  foreach(library OPENCV LMDB LEVELDB HDF5)
    list(TRANSFORM needs_${library} PREPEND "${PROJECT_SOURCE_DIR}/src/caffe/")
    list(REMOVE_ITEM ${all} ${needs_${library}})
    if(USE_${library})
      list(APPEND result ${needs_${library}})
    endif()
  endforeach()
  set(${all} ${${all}} PARENT_SCOPE)
  set(${chosen} ${result} PARENT_SCOPE)
endfunction()
