// Finds and fits the tracks of several events at once, as a framework would: each thread takes whole events.
//
//     find_tracks THREADS event1-hits.csv event2-hits.csv ...
//
// A file has a title line, and then hit_id,x,y,z first on each line, as TrackML's have. A line for each track goes to
// the standard output.

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "gyrotrack.h"

std::vector<float> read_positions(const std::string& path) {
    std::ifstream file(path);
    std::string line;
    if (!std::getline(file, line)) throw std::runtime_error("cannot read it");
    std::vector<float> xyz;
    while (std::getline(file, line)) {
        float x, y, z;
        if (std::sscanf(line.c_str(), "%*d,%f,%f,%f", &x, &y, &z) != 3)
            throw std::runtime_error("expected hit_id,x,y,z, not " + line);
        xyz.insert(xyz.end(), {x, y, z});
    }
    return xyz;
}

int checked(int result) {
    if (result < 0) throw std::runtime_error(gyrotrack_last_error());
    return result;
}

std::vector<gyrotrack_track> reconstruct(const std::vector<float>& xyz) {
    const int64_t hits = xyz.size() / 3;
    std::vector<int32_t> labels(hits);
    std::vector<gyrotrack_track> tracks(checked(gyrotrack_find(xyz.data(), hits, labels.data())));
    checked(gyrotrack_fit(xyz.data(), hits, nullptr, labels.data(), tracks.data(), tracks.size()));
    return tracks;
}

int main(int argc, char** argv) {
    if (argc < 3 || std::atoi(argv[1]) < 1) {
        std::cerr << "usage: find_tracks THREADS FILE...\n";
        return 2;
    }
    const std::vector<std::string> files(argv + 2, argv + argc);
    std::vector<std::vector<gyrotrack_track>> tracks(files.size());
    std::vector<std::string> errors(files.size());

    std::atomic<size_t> next{0};
    std::vector<std::thread> threads(std::min<size_t>(std::atoi(argv[1]), files.size()));
    for (auto& thread : threads)
        thread = std::thread([&] {
            for (size_t event; (event = next++) < files.size();) {
                try {
                    tracks[event] = reconstruct(read_positions(files[event]));
                } catch (const std::exception& error) {
                    errors[event] = error.what();
                }
            }
        });
    for (auto& thread : threads) thread.join();

    int status = 0;
    std::cout << "event,track_id,hits,qop,chi2\n";
    for (size_t event = 0; event < files.size(); event++) {
        for (const auto& track : tracks[event])
            std::cout << event << ',' << track.track_id << ',' << track.hits << ',' << track.qop << ','
                      << track.chi2 << '\n';
        if (!errors[event].empty()) {
            std::cerr << files[event] << ": " << errors[event] << '\n';
            status = 1;
        }
    }
    return status;
}
