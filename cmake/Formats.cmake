# The library's sources that need OpenCV, LMDB, LevelDB or HDF5: no others see their headers. Where a
# library is turned off, a file of src/caffe/absent/ takes their place, and names the option to
# whoever asks for them.

set(needs_OPENCV data/image_list_source.cpp data/matrix_sample.cpp data/window_warp.cpp io/datum.cpp
    io/image.cpp io/image_bmp.cpp io/image_jpeg.cpp io/image_png.cpp io/image_pnm.cpp
    io/jpeg_huffman.cpp layers/window_data_layer.cpp)
set(needs_LMDB io/db_lmdb.cpp io/lmdb_pages.cpp)
set(needs_LEVELDB io/db_leveldb.cpp)
set(needs_HDF5 data/hdf5_appender.cpp data/hdf5_rows.cpp data/hdf5_shapes.cpp io/hdf5.cpp
    io/hdf5_file.cpp io/hdf5_weights.cpp layers/hdf5_data_layer.cpp layers/hdf5_output_layer.cpp
    solvers/hdf5_state.cpp)

# Takes those sources out of the list `all`, and sets `chosen` to what this build compiles for them.
function(caffe_split_formats all chosen)
  set(result "")
  foreach(library OPENCV LMDB LEVELDB HDF5)
    list(TRANSFORM needs_${library} PREPEND "${PROJECT_SOURCE_DIR}/src/caffe/")
    list(REMOVE_ITEM ${all} ${needs_${library}})
    if(USE_${library})
      list(APPEND result ${needs_${library}})
    else()
      string(TOLOWER ${library} name)
      list(APPEND result "${PROJECT_SOURCE_DIR}/src/caffe/absent/${name}.cpp")
    endif()
  endforeach()
  set(${all} ${${all}} PARENT_SCOPE)
  set(${chosen} ${result} PARENT_SCOPE)
endfunction()
