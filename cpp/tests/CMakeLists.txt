add_compile_options(-O0)  # optimising the tests would take longer than running them
get_filename_component(tiny_bundle ../../tests/fixtures/format-1/tiny.tta ABSOLUTE)

add_library(test_support OBJECT support.cpp)
target_link_libraries(test_support PUBLIC edge_tta::edge_tta Threads::Threads)
target_compile_definitions(test_support PUBLIC
    TINY_BUNDLE="${tiny_bundle}"
    SCRATCH="${CMAKE_CURRENT_BINARY_DIR}/scratch"
    PYTHON_BASE="${python_home}/bin/python3"
    PYTHON_ENVIRONMENT="${python_environment}"
    PYTHON_EXECUTABLE="${Python_EXECUTABLE}"
    PYTHON_VERSION="${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}")

# A program, and a test for each TEST(name) in its sources.
function(add_cases program)
    add_executable(${program} ${ARGN})
    target_link_libraries(${program} PRIVATE test_support)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
    foreach(source IN LISTS ARGN)
        file(STRINGS ${source} lines REGEX "^TEST\\(")
        list(TRANSFORM lines REPLACE "^TEST\\(([a-z0-9_]+)\\).*" "\\1")
        foreach(name IN LISTS lines)
            add_test(NAME ${name} COMMAND ${program} ${name})
        endforeach()
    endforeach()
endfunction()

function(add_whole_host name)
    add_test(NAME ${name}
        COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/whole_hosts.py" ${name} ${ARGN})
    set_tests_properties(${name} PROPERTIES  # for detectors.py
        ENVIRONMENT "PYTHONPATH=${PROJECT_SOURCE_DIR}/../tests")
endfunction()

add_cases(host_tests frames.cpp process.cpp threads.cpp)
add_cases(python_host_tests python_host.cpp)
target_link_libraries(python_host_tests PRIVATE Python::Python)
if(TARGET host_opencv)
    add_cases(opencv_tests opencv.cpp)
    target_link_libraries(opencv_tests PRIVATE host_opencv)
endif()

add_executable(replay replay.cpp)
target_link_libraries(replay PRIVATE edge_tta::edge_tta)
add_whole_host(same_as_python $<TARGET_FILE:replay>)
add_executable(batch batch.cpp)
target_link_libraries(batch PRIVATE edge_tta::edge_tta)
add_whole_host(every_task $<TARGET_FILE:batch>)
add_whole_host(pixels_match_ffmpeg $<TARGET_FILE:batch>)
add_whole_host(installed_library "${CMAKE_COMMAND}" "${PROJECT_BINARY_DIR}")
if(TARGET camera_host)
    add_whole_host(example_host $<TARGET_FILE:camera_host>)
endif()

get_property(tests DIRECTORY PROPERTY TESTS)
set_tests_properties(${tests} PROPERTIES TIMEOUT 300)  # a deadlock is the likely way to fail
