# The relocatable CMake package and pkg-config file.
include(CMakePackageConfigHelpers)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/Sylvite)
install(DIRECTORY include/ backend/include/ schedules/include/ TYPE INCLUDE)
install(EXPORT SylviteTargets NAMESPACE Sylvite:: DESTINATION ${package_directory})

configure_file(cmake/SylviteConfig.cmake.in SylviteConfig.cmake @ONLY)
write_basic_package_version_file(SylviteConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/SylviteConfig.cmake ${PROJECT_BINARY_DIR}/SylviteConfigVersion.cmake
              cmake/SylviteAddLibrary.cmake cmake/SylviteEmbedTuning.cmake
        DESTINATION ${package_directory})

file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/sylvite.pc.in sylvite.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/sylvite.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
